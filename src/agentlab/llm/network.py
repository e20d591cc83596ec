"""What every connection to another host has in common."""

import functools
import ssl

import httpx2

CONNECT_SECONDS = 10


@functools.cache
def tls() -> ssl.SSLContext:
    """Loading the trust store costs more than many calls, so every conversation shares one."""
    return httpx2.create_ssl_context()
