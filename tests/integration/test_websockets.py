"""MQTT, STOMP and AMQP over WebSockets, from Chromium and from other clients."""

import contextlib
import ssl
from types import SimpleNamespace

import pytest
import websocket
from pika import spec
from support.client import declare, publish, unique
from support.fronts import Mqtt, Raw, Stomp, packet, text
from support.nodes import HOST, sanitized
from support.waiting import PATIENCE_S
from support.wire import Wire

CONNECT = "CONNECT\naccept-version:1.2\nlogin:{}\npasscode:{}\n\n\0"
GUEST = CONNECT.format("guest", "guest")
# Sends each of the messages once the one before has had its answer. Lists of numbers stand for binary ones.
TALK = """
    const [url, protocols, messages, done] = arguments, socket = new WebSocket(url, protocols), heard = [];
    const next = () => {
        const message = messages.shift();
        if (message === undefined) socket.close(1000);
        else socket.send(typeof message === "string" ? message : new Uint8Array(message));
    };
    socket.binaryType = "arraybuffer";
    socket.onopen = next;
    socket.onmessage = ({data}) => { heard.push(typeof data === "string" ? data : [...new Uint8Array(data)]); next(); };
    socket.onclose = event => done({heard, protocol: socket.protocol, clean: event.wasClean});
"""


@pytest.fixture
def dial_web(hub):
    with contextlib.ExitStack() as cleanup:
        def dial(listener="web_stomp", **options):
            url = f"ws://{HOST}:{hub.ports[listener]}/ws?query"
            opened = websocket.create_connection(url, PATIENCE_S, http_no_proxy=[HOST], **options)
            cleanup.callback(opened.shutdown)
            return opened
        yield dial


@pytest.mark.skipif(sanitized(), reason="the other tests cover the node's side")
def test_a_page_speaks_each_protocol_but_not_as_guest(hub, client, chromium):
    user, topic = unique("u"), unique("t")
    hub.ctl("add_user", user, "pw")
    hub.ctl("set_permissions", user, ".*", ".*", ".*")
    chromium.driver.get(f"http://{HOST}:{hub.ports['web_mqtt']}/page")
    watcher = client(Stomp, hub)
    watcher.subscribe(f"/topic/{topic}")

    def talk(listener, protocols, *messages):
        return chromium.driver.execute_async_script(TALK, f"ws://{HOST}:{hub.ports[listener]}/ws", protocols, [
            message if isinstance(message, str) else list(message) for message in messages])

    stomp = talk("web_stomp", ["v10.stomp", "v12.stomp"], CONNECT.format(user, "pw"),
                 f"SUBSCRIBE\nid:1\ndestination:/topic/{topic}\nreceipt:r\n\n\0",
                 f"SEND\ndestination:/topic/{topic}\n\nzoë\0")
    assert (stomp["protocol"], stomp["clean"], stomp["heard"][2][-7:]) == ("v12.stomp", True, "\n\nzoë\0\n")
    assert "Access refused for user 'guest'" in talk("web_stomp", [], GUEST)["heard"][0]
    mqtt = talk("web_mqtt", ["mqtt"], packet(0x10, text("MQTT") + b"\4\xc2\0\0" + text("") + text(user) + text("pw")),
                packet(0x32, text(topic) + b"\0\1mqtt"))
    assert mqtt["heard"] == [[0x20, 2, 0, 0], [0x40, 2, 0, 1]]
    assert watcher.texts(2) == ["zoë", "mqtt"]
    assert b"Warren" in bytes(talk("web_amqp", ["amqp"], b"AMQP\0\0\x09\1")["heard"][0])
    chromium.driver.get("about:blank")
    chromium.complaints()


@pytest.mark.parametrize("options, allowed", [
    ({"suppress_origin": True}, True), ({}, True), ({"origin": "http://localhost:1", "host": "localhost:1"}, True),
    ({"origin": "https://example.com"}, False), ({"origin": "null"}, False), ({"origin": f"http://{HOST}:1"}, False),
    ({"origin": "http://rebound.example:1", "host": "rebound.example:1"}, False),
    ({"origin": "http://127.0.0.1.example", "host": "127.0.0.1.example"}, False)], ids=repr)
def test_guest_is_refused_to_pages_of_other_origins(dial_web, options, allowed):
    web = dial_web(**options)
    web.send(GUEST)
    assert web.recv().startswith("CONNECTED\n" if allowed else "ERROR\nmessage:Bad CONNECT\n")


def test_paho_exchanges_large_messages(hub, client):
    web, topic = client(Mqtt, hub, port=hub.ports["web_mqtt"], transport="websockets"), unique("t")
    payloads = [bytes([n]) * size for n, size in enumerate([0, 100, 126, 70000, 600000])]
    web.subscribe(topic)
    web.publish(topic, *payloads)
    assert [message.payload for message in web.take(len(payloads))] == payloads
    assert {"protocol": "Web MQTT 5-0"} in hub.ctl_json("list_connections", "protocol")


def test_fragments_pings_and_binary_bodies(dial_web):
    web, queue = dial_web(), unique("q")
    web.send_frame(websocket.ABNF.create_frame(GUEST[:9], websocket.ABNF.OPCODE_TEXT, fin=0))
    web.ping("there?")
    web.send_frame(websocket.ABNF.create_frame(GUEST[9:], websocket.ABNF.OPCODE_CONT))
    assert web.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_PONG, b"there?")
    assert web.recv().startswith("CONNECTED\n")
    send = f"SEND\ndestination:{queue}\n\n".encode()
    web.send_binary(send + b"\xff\0" + send + b"text\0" + f"SUBSCRIBE\nid:1\ndestination:{queue}\n\n\0".encode())
    assert (web.recv()[-3:], web.recv()[-6:]) == (b"\xff\0\n", "text\0\n")
    web.send("DISCONNECT\n\n\0")
    assert web.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_CLOSE, b"\x03\xe8")


class WebWire(Wire):
    """A Wire whose socket and input are one WebSocket."""

    def __init__(self, broker, web):
        self.broker, self.vhost, self.frame_max, self.unread = broker, "/", 8192, b""
        self.socket = SimpleNamespace(sendall=web.send_binary)
        self.input = SimpleNamespace(read=lambda size: self.take(web, size))

    def take(self, web, size):
        while len(self.unread) < size:
            self.unread += web.recv()
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken


def test_amqp_gets_a_message(hub, connect, dial_web):
    channel, body = connect(hub), "x" * 100000
    queue = declare(channel)
    publish(channel, queue, body)
    wire = WebWire(hub, dial_web("web_amqp", subprotocols=["amqp"])).open()
    wire.call(spec.Basic.Get(queue=queue))
    assert wire.content()[1] == body.encode()


def test_unmasked_frame_is_refused(dial_web):
    web = dial_web()
    web.sock.sendall(b"\x81\x01x")
    assert web.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_CLOSE, b"\x03\xea")


UPGRADE = "Upgrade: websocket\r\nConnection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n"
KEY = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"


@pytest.mark.parametrize("request_text, status", [
    (f"GET /other HTTP/1.1\r\n{UPGRADE}{KEY}\r\n", 404), ("GET /ws HTTP/1.1\r\n\r\n", 426),
    (f"GET /ws HTTP/1.1\r\n{UPGRADE}\r\n", 400), ("\x10\x0c\0\4MQTT", 400), ("GET /" + "x" * 40000, 431),
    (f"GET /ws HTTP/1.1\r\n{UPGRADE}{KEY}Sec-WebSocket-Protocol: chat\r\n\r\n", 400)], ids=lambda value: str(value)[:9])
def test_other_requests_are_refused(hub, client, request_text, status):
    raw = client(Raw, hub.ports["web_mqtt"])
    raw.send(request_text.encode())
    assert raw.rest().startswith(f"HTTP/1.1 {status} ".encode())


def test_listener_may_have_its_own_certificate_and_path(lab, pki):
    port = lab.port()
    lab.node({"web_stomp.ssl.port": port, "web_stomp.ssl.certfile": pki / "renewed.pem", "web_stomp.ws_path": "/s",
              "web_stomp.ssl.keyfile": pki / "renewed.key", "web_stomp.ws_frame": "binary"})
    web = websocket.create_connection(f"wss://localhost:{port}/s", PATIENCE_S, suppress_origin=True,
                                      http_no_proxy=["localhost"],
                                      sslopt={"context": ssl.create_default_context(cafile=pki / "ca.pem")})
    with contextlib.closing(web):
        web.send(GUEST)
        assert web.recv().startswith(b"CONNECTED\n")
