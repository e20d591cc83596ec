"""Build the HTTP transports that reach models and tools, with one shared TLS context."""

import functools
import ssl

import httpx2

CONNECT_SECONDS = 10
# Many servers hang up after five idle seconds, and a request that meets that has an unknown cost.
_IDLE_SECONDS = 4


@functools.cache
def tls() -> ssl.SSLContext:
    """Return the process's TLS context. Loading the trust store costs more than many calls."""
    return httpx2.create_ssl_context()


def http_transport(
    proxy: str | None = None, *, keep_alive: bool = True
) -> httpx2.AsyncHTTPTransport:
    """Return a connection pool that uses this proxy, and none from the environment."""
    limits = httpx2.Limits(max_connections=100, keepalive_expiry=_IDLE_SECONDS)
    if not keep_alive:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
    proxy_tls = tls() if proxy and proxy.startswith("https:") else None
    route = httpx2.Proxy(proxy, ssl_context=proxy_tls) if proxy else None
    return httpx2.AsyncHTTPTransport(verify=tls(), proxy=route, limits=limits)
