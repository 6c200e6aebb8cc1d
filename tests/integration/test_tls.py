"""TLS listeners, client certificates and reloading."""

import shutil
import signal
import ssl

import pytest
from pika import spec
from support.client import ACCESS_REFUSED
from support.waiting import eventually
from support.wire import COMMAND_INVALID, GREETING, message

VERIFY = {"ssl_options.verify": "verify_peer", "auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL"}
OLD, NEW = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


class Secure:
    """A node with a TLS listener, which reads copies of the certificate and key."""

    def __init__(self, lab, pki, dial):
        self.lab, self.pki, self.dial, self.port = lab, pki, dial, lab.port()
        self.node = lab.node({"listeners.ssl.default": self.port, "ssl_options.cacertfile": pki / "ca.pem",
                              "ssl_options.certfile": lab.dir / "tls.pem", "ssl_options.keyfile": lab.dir / "tls.key"},
                             start=False)
        self.install("server")

    def install(self, certificate, key=None):
        shutil.copy(self.pki / f"{certificate}.pem", self.lab.dir / "tls.pem")
        shutil.copy(self.pki / f"{key or certificate}.key", self.lab.dir / "tls.key")

    def start(self, settings=()):
        self.node.settings.update(settings)
        self.node.start()

    def connect(self, identity=None, version=NEW):
        context = ssl.create_default_context(cafile=self.pki / "ca.pem")
        context.minimum_version = context.maximum_version = version
        if identity:
            context.load_cert_chain(self.pki / f"{identity}.pem", self.pki / f"{identity}.key")
        return self.dial(self.node, port=self.port, tls=context)

    def refuses(self, alert, *args, **options):
        with pytest.raises(ssl.SSLError, match=alert):
            self.connect(*args, **options).input.read(1)  # TLS 1.3 judges the client after its side of the handshake.

    def name(self):
        return self.connect().socket.getpeercert()["subject"][0][0][1]


@pytest.fixture
def secure(lab, pki, dial):
    return Secure(lab, pki, dial)


def test_messages_cross_each_version(secure):
    secure.start()
    body = bytes(range(256)) * 8000
    for version in (OLD, NEW):
        wire = secure.connect(version=version).open()
        wire.call(spec.Queue.Declare(queue="q"))
        wire.send(message("q", body))
        assert wire.get("q")[1] == body
    assert secure.node.ctl_json("list_connections", "ssl", "ssl_protocol") == [
        {"ssl": True, "ssl_protocol": "tlsv1.2"}, {"ssl": True, "ssl_protocol": "tlsv1.3"}]


@pytest.mark.parametrize(("settings", "allowed", "other"), [
    ({"ssl_options.versions.1": "tlsv1.3"}, NEW, OLD), ({"ssl_options.versions.1": "tlsv1.2"}, OLD, NEW),
    ({"ssl_options.ciphers.1": "TLS_AES_128_GCM_SHA256"}, NEW, OLD),
    ({"ssl_options.ciphers.1": "ECDHE-ECDSA-CHACHA20-POLY1305"}, OLD, NEW)])
def test_versions_and_ciphers_can_be_limited(secure, settings, allowed, other):
    secure.start(settings)
    cipher = secure.connect(version=allowed).open().socket.cipher()[0]
    assert cipher == settings.get("ssl_options.ciphers.1", cipher)
    secure.refuses("PROTOCOL_VERSION", version=other)


def test_required_certificate_must_be_trusted(secure):
    secure.start(VERIFY | {"ssl_options.fail_if_no_peer_cert": "true"})
    secure.connect("deep").open()
    secure.refuses("CERTIFICATE_REQUIRED")
    secure.refuses("UNKNOWN_CA", "stranger")


def test_depth_limits_intermediates(secure):
    secure.start(VERIFY | {"ssl_options.depth": 0})
    secure.connect("client").open()
    secure.refuses("UNKNOWN_CA", "deep")


@pytest.mark.parametrize(("settings", "identity"), [
    (VERIFY, None), (VERIFY | {"ssl_options.verify": "verify_none"}, "client")])
def test_external_needs_a_verified_certificate(secure, settings, identity):
    secure.start(settings)
    wire = secure.connect(identity)
    assert wire.greet().mechanisms == b"PLAIN"
    wire.start_ok("EXTERNAL", "guest")
    wire.expect_close(COMMAND_INVALID)


@pytest.mark.parametrize(("part", "name_type", "index", "user"), [
    ("distinguished_name", "dns", 0, "CN=zoë,O=Acme\\, Inc."), ("common_name", "dns", 0, "zoë"),
    ("subject_alternative_name", "dns", 1, "b.example"), ("subject_alternative_name", "email", 0, "z@example.com"),
    ("subject_alternative_name", "uri", 0, "urn:zoe")])
def test_external_takes_the_user_from_the_certificate(secure, part, name_type, index, user):
    secure.start(VERIFY | {"ssl_cert_login_from": part, "ssl_cert_login_san_type": name_type,
                           "ssl_cert_login_san_index": index})
    secure.node.ctl("add_user", user, "unused")
    secure.node.ctl("set_permissions", user, ".*", ".*", ".*")
    secure.connect("client").open(mechanism="EXTERNAL", response="guest")
    assert secure.node.ctl_json("list_connections", "user", "auth_mechanism", "peer_cert_issuer") == [
        {"user": user, "auth_mechanism": "EXTERNAL", "peer_cert_issuer": "CN=Root"}]
    unknown = secure.connect("deep")
    unknown.greet()
    unknown.start_ok("EXTERNAL", user)
    unknown.expect_close(ACCESS_REFUSED)


def test_reload_changes_the_certificate_for_new_connections_only(secure):
    secure.start()
    old = secure.connect().open()
    secure.install("renewed")
    secure.node.ctl("reload_tls")
    assert secure.name() == "second"
    secure.install("server")
    secure.node.process.send_signal(signal.SIGHUP)
    eventually(secure.name, "first")
    old.call(spec.Basic.Qos())


def test_failed_reload_keeps_the_old_certificate(secure):
    secure.start()
    secure.install("renewed", key="server")
    done = secure.node.try_ctl("reload_tls")
    assert done.returncode != 0
    assert "ssl_options.keyfile" in done.stderr
    assert secure.name() == "first"


def test_key_may_have_a_password(secure):
    secure.install("locked")
    secure.start({"ssl_options.password": "sesame"})
    assert secure.name() == "locked"


@pytest.mark.parametrize(("key", "settings", "text"), [
    ("locked", {}, "ssl_options.password"), ("client", {}, "ssl_options.keyfile"),
    ("server", {"ssl_options.certfile": "missing.pem"}, "No such file"),
    ("server", {"ssl_options.cacertfile": "cluster.conf"}, "ssl_options.cacertfile"),
    ("server", {"ssl_options.ciphers.1": "NONSENSE"}, "ssl_options.ciphers"),
    ("server", {"ssl_options.fail_if_no_peer_cert": "true"}, "verify_peer")])
def test_bad_settings_stop_the_start_and_are_named(secure, key, settings, text):
    secure.install("server", key)
    secure.node.settings.update(settings)
    secure.node.start(wait=False)
    assert secure.node.wait_exit() != 0
    assert text in secure.node.log()


def test_client_without_tls_is_dropped(secure, dial):
    secure.start({"handshake_timeout": 1000})
    plain, silent = dial(secure.node, port=secure.port), dial(secure.node, port=secure.port)
    plain.send(GREETING)
    assert b"Warren" not in plain.rest()
    assert silent.rest() == b""
    assert "TLS handshake failed" in secure.node.log()
