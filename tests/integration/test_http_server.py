"""The management port: logins, browsers, TLS, and the limits on clients."""

import contextlib
import resource
import shutil
import signal
import socket
import ssl

import pytest
from support.nodes import run
from support.waiting import PATIENCE_S, QUIET_S, eventually, wait_until
from support.web import Api, api_of

LOGIN = b"Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
WHOAMI = b"GET /api/whoami HTTP/1.1\r\nHost: localhost\r\n" + LOGIN + b"\r\n"
SCRIPT = {"X-Requested-With": "warren-ui"}


@pytest.fixture
def raw():
    """raw(node, data) is a socket to the HTTP port on which the data has been sent."""
    with contextlib.ExitStack() as opened:
        def dial(node, data=b""):
            peer = opened.enter_context(socket.create_connection((node.host, node.http_port), PATIENCE_S))
            peer.sendall(data)
            return peer
        yield dial


def read_to_end(peer):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := peer.recv(1 << 16):
            data += more
    return data


def put_header(size):
    return b"PUT /api/queues/%2F/q HTTP/1.1\r\nHost: localhost\r\n" + LOGIN + b"Content-Length: %d\r\n\r\n" % size


def log_in(node, user="guest", password="guest"):
    """A client that has only the cookie."""
    browser = api_of(node, user=None)
    reply = browser.call("POST", "/api/login", {"username": user, "password": password})
    assert reply.json["name"] == user
    cookie, *attributes = reply.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    browser.headers = SCRIPT | {"Cookie": f"other=1; {cookie}"}
    return browser


def test_a_browser_logs_in_and_out(node):
    stranger = api_of(node, user=None)
    assert stranger.get("/api/login") is None
    assert stranger.call("GET", "/api/overview").headers["WWW-Authenticate"].startswith("Basic ")
    for reply in (stranger.call("GET", "/api/overview", headers=SCRIPT),
                  stranger.call("POST", "/api/login", {"username": "guest", "password": "wrong"}),
                  stranger.call("POST", "/api/login", {"username": ["guest"]})):
        assert reply.status == 401 and not {"WWW-Authenticate", "Set-Cookie"} & set(reply.headers)
    browser, another = log_in(node), log_in(node)
    assert browser.get("/api/login") == browser.get("/api/whoami") == {"name": "guest", "tags": ["administrator"]}
    assert "Max-Age=0" in browser.call("POST", "/api/logout").headers["Set-Cookie"]
    assert [client.call("GET", "/api/whoami").status for client in (browser, another)] == [401, 200]
    assert "wrong" not in node.log() and "HTTP access denied" in node.log()


def test_a_login_follows_its_user(node):
    admin = api_of(node)
    admin.ok("PUT", "/api/users/ann", {"password": "guest", "tags": "monitoring"})
    browser = log_in(node, "ann")
    admin.ok("PUT", "/api/users/ann/tags", {"tags": ["management"]})
    assert [browser.call("GET", f"/api/{target}").status for target in ("whoami", "nodes")] == [200, 401]
    admin.ok("PUT", "/api/users/ann", {"password": "guest", "tags": "management"})
    assert browser.call("GET", "/api/whoami").status == 401
    browser = log_in(node, "ann")
    admin.ok("DELETE", "/api/users/ann")
    assert browser.call("GET", "/api/whoami").status == 401


def test_other_sites_are_refused(node):
    api, own = api_of(node), f"http://{node.host}:{node.http_port}"
    for headers in ({"Origin": "http://site.example"}, {"Origin": "null"}, {"Origin": f"http://{node.host}:1"},
                    {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site", "Origin": own}):
        for method, target in (("PUT", "/api/queues/%2F/q"), ("GET", "/api/definitions"), ("POST", "/api/login")):
            assert api.call(method, target, headers=headers).status == 403
    for headers in ({"Origin": own}, {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}):
        assert api.call("GET", "/api/queues", headers=headers).json == []


def test_guest_needs_a_local_name_for_the_node(node):
    """A site can have its own name resolve to 127.0.0.1."""
    api, foreign = api_of(node), {"Host": "site.example"}
    assert api.call("GET", "/api/whoami", headers=foreign).json["reason"] == "User can only log in via localhost"
    assert log_in(node).call("GET", "/api/whoami", headers=foreign).status == 401
    for host in ("localhost:1", "[::1]:1", "a.localhost", socket.gethostname()):
        assert api.call("GET", "/api/whoami", headers={"Host": host}).status == 200
    api.ok("PUT", "/api/users/ann", {"password": "guest", "tags": "management"})
    assert api.as_user("ann").call("GET", "/api/whoami", headers=foreign).status == 200


def test_the_ui_and_the_api_are_served_under_a_prefix(lab):
    api = api_of(lab.node({"management.path_prefix": "/mq/"}))
    assert [api.call("GET", target).headers["Location"] for target in ("/", "/mq")] == ["/mq/", "/mq/"]
    page = api.call("GET", "/mq/")
    assert page.data.lower().startswith(b"<!doctype")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert api.call("GET", "/mq/", headers={"If-None-Match": page.headers["ETag"]}).status == 304
    assert api.get("/mq/api/whoami")["name"] == "guest"
    assert [api.call("GET", target).status for target in ("/api/whoami", "/mq/../Makefile", "/mqx")] == [404] * 3


def test_one_connection_carries_many_requests(node, raw):
    last = WHOAMI.replace(b"Host", b"Connection: close\r\nHost")
    data = read_to_end(raw(node, WHOAMI.replace(b"GET", b"HEAD") + WHOAMI * 20 + last))
    assert (data.count(b"HTTP/1.1 200 OK"), data.count(b'"name":"guest"')) == (22, 21)


def test_oversized_and_malformed_requests_are_refused(lab, raw):
    node = lab.node({"management.http.max_body_size": 2000})
    api = api_of(node)
    assert api.call("PUT", "/api/queues/%2F/q", b"{}".ljust(2000)).status == 201
    assert api.call("PUT", "/api/queues/%2F/q", b"{}".ljust(8 << 20)).status == 413
    assert read_to_end(raw(node, put_header(1 << 40))).startswith(b"HTTP/1.1 413")
    assert api.call("GET", "/api/whoami", headers={"X-Long": "x" * 40000}).status in (400, 413)
    for garbage in (b"AMQP\0\0\x09\x01\r\n\r\n", b"GET\r\n\r\n", put_header(-1)):
        assert read_to_end(raw(node, garbage)).startswith(b"HTTP/1.1 400")
    for body in (b"[]", b"\xff", b"[" * 2000, b'{"durable": 1}', b'{"arguments": 1}'):
        assert api.call("PUT", "/api/queues/%2F/q", body).json["error"] == "bad_request"
    for name in ("n" * 256, "a%00b", "%FF"):
        assert "<queue> must be" in api.call("PUT", f"/api/queues/%2F/{name}").json["reason"]
    assert api.call("PUT", "/api/queues/%2F/q", b'\xef\xbb\xbf{\r\n"durable": false}\r\n').status == 204


def test_idle_and_slow_clients_are_dropped(lab, raw):
    node = lab.node({"management.tcp.idle_timeout": 300, "management.tcp.request_timeout": 300})
    silent, answered, dripping = raw(node), raw(node, WHOAMI), raw(node, b"GET /api/whoami HTTP/1.1\r\nX: ")
    with pytest.raises(OSError):
        wait_until(lambda: dripping.sendall(b"x"), "the end")
    assert read_to_end(silent) == b""
    assert read_to_end(answered).startswith(b"HTTP/1.1 200")


def test_a_client_that_reads_nothing_is_dropped(lab, raw):
    node = lab.node({"management.tcp.idle_timeout": 100})
    api = api_of(node)
    api.ok("PUT", "/api/global-parameters/large", {"value": "x" * 900000})

    def descriptors():
        return api.get("/api/nodes")[0]["fd_used"]

    before = descriptors()
    request = WHOAMI.replace(b"whoami", b"global-parameters/large")
    stuck = raw(node, request * 50)
    stuck.recv(1, socket.MSG_PEEK)
    raw(node, request).close()
    wait_until(lambda: descriptors() <= before, "the connection to close")
    assert len(read_to_end(stuck)) < 50 * 900000


def test_long_lists_are_refused_while_unread_replies_fill_their_memory(lab, raw, connect):
    node = lab.node({"vm_memory_high_watermark.absolute": "8MB"})
    node.ctl("set_vm_memory_high_watermark", "0.9")
    api = api_of(node)
    api.ok("POST", "/api/definitions", {"queues": [{"name": str(n).ljust(250)} for n in range(1000)] + [{"name": "q"}]})
    connect(node).basic_publish("", "q", b"x" * (16 << 20))
    body = b'{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}'
    stuck = raw(node, put_header(len(body)).replace(b"PUT /api/queues/%2F/q", b"POST /api/queues/%2F/q/get") + body)
    stuck.recv(1, socket.MSG_PEEK)
    assert [api.call("GET", f"/api/queues{query}").status for query in ("", "?page=1")] == [503, 200]
    stuck.close()
    eventually(lambda: api.call("GET", "/api/queues").status, 200)


def test_unfinished_bodies_are_bounded_together(lab, raw):
    size = 1 << 20
    node = lab.node({"management.http.max_body_size": size})
    peers = [raw(node, put_header(size)) for _ in range(8)]
    for peer in peers:
        with contextlib.suppress(OSError):
            peer.sendall(b"{}".ljust(size - 1))
        peer.settimeout(QUIET_S / 10)

    def closed(peer):
        with contextlib.suppress(TimeoutError):
            return read_to_end(peer) == b""
        return False

    wait_until(lambda: sum(map(closed, peers)) >= 4, "some to be dropped")
    assert api_of(node).get("/api/queues") == []


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2000, reason="needs more descriptors")
def test_the_longest_idle_connection_makes_room(node, raw):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peers = [raw(node) for _ in range(1000)]
    assert api_of(node).get("/api/whoami")["name"] == "guest"
    assert read_to_end(peers[0]) == b""
    peers[1].sendall(WHOAMI)
    assert peers[1].recv(12) == b"HTTP/1.1 200"


def test_a_busy_port_is_named(lab):
    node = lab.node(start=False)
    with socket.create_server((node.host, node.http_port)):
        done = run(*node.command())
    assert done.returncode and len(done.stderr.splitlines()) == 1 and f"port {node.http_port}" in done.stderr


def test_a_second_broker_on_the_machine_starts_without_the_default_port(lab):
    node = lab.node(start=False)
    node.host = f"127.1.{node.port >> 8}.{node.port & 255}"
    command = node.command()
    at = command.index("--http-port")
    node.command = lambda: command[:at] + command[at + 2:]
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # Then something else holds it already.
            held.enter_context(socket.create_server((node.host, 15672)))
        node.start()
    assert "no HTTP API or web UI" in node.log()


def test_https(lab, pki):
    def install(name):
        for kind in ("pem", "key"):
            shutil.copy(pki / f"{name}.{kind}", lab.dir / f"https.{kind}")

    def server_name():
        with contextlib.closing(api.connect()) as connection:
            connection.connect()
            return connection.sock.getpeercert()["subject"][0][0][1]

    port = lab.port()
    node = lab.node({"management.ssl.port": port, "management.ssl.certfile": lab.dir / "https.pem",
                     "management.ssl.keyfile": lab.dir / "https.key", "management.ssl.cacertfile": pki / "ca.pem",
                     "management.ssl.verify": "verify_peer", "management.ssl.fail_if_no_peer_cert": "true"},
                    start=False)
    assert "management.ssl.certfile" in run(*node.command()).stderr
    install("server")
    node.start()
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    api = Api("localhost", port, tls=context)
    with pytest.raises(OSError):
        api.get("/api/whoami")
    with pytest.raises(OSError):
        Api(node.host, port).get("/api/whoami")
    context.load_cert_chain(pki / "client.pem", pki / "client.key")
    api.ok("PUT", "/api/global-parameters/large", {"value": "x" * 900000})
    assert len(api.get("/api/global-parameters/large")["value"]) == 900000
    login = api.call("POST", "/api/login", {"username": "guest", "password": "guest"})
    assert "; Secure" in login.headers["Set-Cookie"]
    assert {"https", "http"} <= {row["protocol"] for row in api.get("/api/overview")["listeners"]}
    install("renewed")
    node.process.send_signal(signal.SIGHUP)
    eventually(server_name, "second")


def test_values_of_a_body_and_parameters_of_a_query_are_limited(node):
    api, text = api_of(node), '\\",{[' * 30_000
    assert api.call("PUT", "/api/queues/%2F/q", {"unused": [{}] * 9_000, "text": text}).status == 201
    reply = api.call("PUT", "/api/queues/%2F/q", {"text": "\\", "unused": [{}] * 10_000})
    assert (reply.status, reply.json["reason"]) == (400, "the body has more than 20000 values")
    assert api.call("POST", "/api/login", {"username": "guest", "password": "guest", "unused": [0] * 100}).status == 400
    assert [api.call("GET", "/api/whoami?" + "a&" * count).status for count in (256, 257)] == [200, 414]


def test_hsts_policy_is_sent(lab):
    api = api_of(lab.node({"management.hsts.policy": "max-age=60; includeSubDomains"}))
    for target in ("/", "/api/whoami"):
        assert api.call("GET", target).headers["Strict-Transport-Security"] == "max-age=60; includeSubDomains"
