"""Which certificates the gate accepts from a host."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest

from orchestrator.egress.gate import Gate
from orchestrator.policy.settings import Settings


def shake_hands(trust, server, name):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = trust.wrap_bio(back, there, server_hostname=name), server.wrap_bio(there, back, server_side=True)
    for end in 2 * ends:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()["subjectAltName"]


def test_a_company_ca_that_states_no_key_usage_is_trusted_for_the_names_that_it_signed(tmp_path):
    new = "openssl req -x509 -config /dev/null -newkey ed25519 -nodes"
    for command in (
        f"{new} -out ca.pem -keyout ca.key -subj /CN=ca -addext basicConstraints=CA:TRUE",
        f"{new} -out host.pem -keyout host.key -subj /CN=host -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=DNS:host.test",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "host.pem", tmp_path / "host.key")
    settings = Settings(extra_ca=tmp_path / "ca.pem", workspace=tmp_path / "ws", state_dir=tmp_path / "state")
    trust = asyncio.run(Gate(lambda: settings).trust())

    assert shake_hands(trust, server, "host.test") == (("DNS", "host.test"),)
    for refusing, name in (
        (trust, "other.test"),
        (ssl.create_default_context(cafile=settings.extra_ca), "host.test"),
    ):
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(refusing, server, name)
