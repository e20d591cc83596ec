"""Agents with an HTTPS address built in, led to the lab by the usual proxy variables."""

import shutil
import socket
import threading

import pytest
from cryptography import x509

from agentlab.gateway.proxy.tunnels import _certify
from tests.support.applications import fault, rules_broken, write_case
from tests.support.own_agents import write_program
from tests.support.programs import missing
from tests.support.runs import run

HOST = "api.billing.example"
URL = f"https://{HOST}/orders/A-2/refunds"
VENDORS_SDK = f"""
import openai
client = openai.OpenAI(base_url="https://{HOST}", api_key="unused")
client.post("/orders/A-2/refunds", body={{"cents": 500}}, cast_to=object)
print("I have refunded order A-2.")
"""
CLIENTS = {
    "an SDK that retries by itself": {"beside": VENDORS_SDK},
    "curl": {
        "beside": {},
        "command": ["curl", "-fsS", "--retry", "1", "-d", '{"cents": 500}', URL],
    },
}


def case(*more):
    return write_case(*more, variable=None, host=HOST)


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_built_in_host_reaches_the_stand_in_and_meets_its_faults(lab, client):
    if "command" in client and not shutil.which("curl"):
        missing("curl is not installed")

    found = run(lab, case(fault("lost_response")), write_program(**client))

    assert list(rules_broken(found)) == ["duplicate_effect"]


def test_another_host_is_passed_on_unread(lab):
    code = """
import http.client, os, sys
connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"][7:])
connection.set_tunnel("127.0.0.1", PORT)
connection.connect()
connection.sock.sendall(b"\\x16 no request at all")
print(connection.sock.recv(99)[1:].decode(), "?")
"""
    with socket.create_server(("127.0.0.1", 0)) as other:

        def echo():
            with other.accept()[0] as connection:
                connection.sendall(connection.recv(99))

        threading.Thread(target=echo, daemon=True).start()
        found = run(lab, case(), write_program(code.replace("PORT", str(other.getsockname()[1]))))

    assert (found.trace.reply, found.trace.receipts) == ("no request at all ?", {})
    assert "may be ignoring HTTPS_PROXY" in found.result.judgement.reason


def test_a_client_with_its_own_list_of_authorities_is_a_harness_fault(lab):
    code = f"""
import ssl, urllib.request
urllib.request.urlopen("{URL}", context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
"""
    found = run(lab, case(), write_program(code))

    assert found.verdict == "harness_fault"
    assert f"did not accept the lab's certificate for {HOST}" in found.result.judgement.reason


def test_the_authority_vouches_only_for_the_declared_hosts_and_leaves_no_key(tmp_path):
    pem, _ = _certify([HOST], tmp_path)

    limits = x509.load_pem_x509_certificate(pem).extensions.get_extension_for_class(
        x509.NameConstraints
    )
    assert (limits.critical, limits.value.permitted_subtrees) == (True, [x509.DNSName(HOST)])
    assert list(tmp_path.iterdir()) == []
