"""Fixtures for the tests that speak in single frames, or need certificates."""

import contextlib

import pytest
from support.browser import Browser
from support.fronts import front_nodes
from support.nodes import Lab, run
from support.wire import Wires


@pytest.fixture
def dial():
    """dial(node, vhost="/", port=None, tls=None) is a Wire that has sent nothing yet."""
    with Wires() as wires:
        yield wires


@pytest.fixture
def fresh(local, dial):
    """A Wire to the local site that has sent nothing yet."""
    return dial(local.node, local.vhost)


@pytest.fixture
def wire(local, dial):
    """An open Wire to the local site, with channels 1 and 2."""
    return dial(local.node, local.vhost).open(channels=2)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """A folder of NAME.pem and NAME.key. A certificate's file goes on with its issuer's chain, short of the root."""
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, subject, issuer=None, authority=False, names="DNS:localhost", password=None):
        made = run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-utf8",
                   "-subj", subject, "-out", f"{name}.pem", "-keyout", f"{name}.key",
                   "-addext", f"basicConstraints=critical,CA:{str(authority).upper()}",
                   "-addext", f"subjectAltName={names}",
                   *(["-passout", f"pass:{password}"] if password else ["-noenc"]),
                   *(["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []), cwd=folder)
        assert made.returncode == 0, made.stderr
        if issuer and issuer != "ca":
            with (folder / f"{name}.pem").open("a") as chain:
                chain.write((folder / f"{issuer}.pem").read_text())

    issue("ca", "/CN=Root", authority=True)
    issue("middle", "/CN=Middle", "ca", authority=True)
    issue("server", "/CN=first", "ca")
    issue("renewed", "/CN=second", "middle")
    issue("locked", "/CN=locked", "ca", password="sesame")
    issue("client", "/O=Acme, Inc./CN=zoë", "ca", names="DNS:a.example,email:z@example.com,DNS:b.example,URI:urn:zoe")
    issue("deep", "/CN=deep", "middle")
    issue("stranger", "/O=Acme, Inc./CN=zoë")
    return folder


@pytest.fixture(scope="session")
def hub():
    """One node that listens for every protocol, shared by tests that use names of their own."""
    with contextlib.closing(Lab()) as lab:
        yield front_nodes(lab)[0]


@pytest.fixture
def client():
    """client(kind, ...) makes an Mqtt, Stomp or Raw client, and drops it after the test."""
    with contextlib.ExitStack() as cleanup:
        def make(kind, *args, **options):
            made = kind(*args, **options)
            cleanup.callback(made.drop)
            return made
        yield make


@pytest.fixture(scope="session")
def chromium():
    with contextlib.closing(Browser()) as opened:
        yield opened
