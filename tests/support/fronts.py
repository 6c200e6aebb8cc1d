"""Nodes that listen for MQTT and STOMP, and real clients of both in the few shapes that the tests need."""

import contextlib
import queue
import socket
import struct

import paho.mqtt.client as paho
import stomp
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from support.client import unique
from support.nodes import HOST, start_all
from support.waiting import PATIENCE_S, QUIET_S, wait_until

LISTENERS = {"mqtt": "mqtt.listeners.tcp.default", "stomp": "stomp.listeners.tcp.default",
             "web_mqtt": "web_mqtt.tcp.port", "web_stomp": "web_stomp.tcp.port", "web_amqp": "web_amqp.tcp.port"}


def front_nodes(lab, size=1, settings=()):
    """Joined nodes with every plain listener. node.ports has them by the names above."""
    nodes = [lab.node(settings, start=False) for _ in range(size)]
    for node in nodes:
        node.ports = {name: lab.port() for name in LISTENERS}
        node.settings.update({LISTENERS[name]: port for name, port in node.ports.items()})
    start_all(nodes)
    for node in nodes[1:]:
        node.join(nodes[0])
        node.wait_ready()
    return nodes


def properties(kind, **values):
    made = Properties(getattr(PacketTypes, kind))
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Mqtt:
    """A Paho client that runs only while the test waits for something."""

    def __init__(self, node, client_id=None, version=5, clean=True, user="guest", password="guest", will=None,
                 port=None, transport="tcp", tls=None, keep_alive=60, **connect_properties):
        self.id, self.modern = unique("c") if client_id is None else client_id, version == 5
        self.messages, self.replies, self.connack, self.ended = [], {}, None, None
        self.paho = paho.Client(self.id, clean_session=None if self.modern else clean, protocol=version,
                                transport=transport, reconnect_on_failure=False)
        self.paho.on_connect = self._on_connect
        self.paho.on_message = lambda _client, _data, message: self.messages.append(message)
        self.paho.on_subscribe = lambda _client, _data, mid, codes, *_: self.replies.update({mid: codes})
        self.paho.on_unsubscribe = lambda _client, _data, mid, *rest: self.replies.update({mid: rest})
        self.paho.on_disconnect = lambda _client, _data, code, *_: setattr(self, "ended", [code])
        self.paho.ws_set_options("/ws")
        if user:
            self.paho.username_pw_set(user, password)
        if will:
            self.paho.will_set(**will)
        if tls:
            self.paho.tls_set_context(tls)
        modern = {"clean_start": clean, "properties": properties("CONNECT", **connect_properties)}
        self.paho.connect("localhost" if tls else HOST, port or node.ports["mqtt"], keep_alive,
                          **(modern if self.modern else {}))
        self.until(lambda: self.connack is not None or self.ended, "a CONNACK")

    def _on_connect(self, _client, _data, flags, code, offered=None):
        self.connack, self.present, self.offered = getattr(code, "value", code), flags["session present"], offered

    def until(self, condition, what):
        return wait_until(condition, what, self.paho.loop)

    def subscribe(self, topic, qos=1, properties=None, **options):
        """The SUBACK's code."""
        chosen = {"options": paho.SubscribeOptions(qos, **options), "properties": properties}
        _, mid = self.paho.subscribe(topic, **(chosen if self.modern else {"qos": qos}))
        (code,) = self.until(lambda: self.replies.get(mid), "a SUBACK")
        return getattr(code, "value", code)

    def unsubscribe(self, topic):
        _, mid = self.paho.unsubscribe(topic)
        self.until(lambda: mid in self.replies, "an UNSUBACK")

    def publish(self, topic, *payloads, qos=1, **options):
        sent = [self.paho.publish(topic, payload, qos, **options) for payload in payloads]
        self.until(lambda: all(each.is_published() for each in sent), "the acknowledgements")

    def take(self, count=1):
        self.until(lambda: len(self.messages) >= count, f"{count} messages")
        taken, self.messages[:count] = self.messages[:count], []
        return taken

    def texts(self, count=1):
        return [message.payload.decode() for message in self.take(count)]

    def quiet(self):
        """True if no message comes."""
        for _ in range(5):
            self.paho.loop(QUIET_S / 5)
        return not self.messages

    def leave(self, **options):
        self.paho.disconnect(**options)
        self.until(lambda: self.ended, "the end of the connection")

    def drop(self):
        """Closes the socket without a goodbye."""
        if self.paho.socket():
            self.paho.socket().close()


def text(value):
    raw = value.encode() if isinstance(value, str) else value
    return struct.pack(">H", len(raw)) + raw


def packet(first, body=b""):
    length, size = bytearray(), len(body)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([first, *length, size]) + body


class Raw:
    """A socket, for what no real client would send or show."""

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), PATIENCE_S)
        self.input = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def mqtt_connect(self, client_id=None, version=5, clean=True, keep_alive=0, properties=b""):
        self.send(packet(0x10, text("MQTT") + struct.pack(">BBH", version, 0xC0 | clean << 1, keep_alive)
                         + (bytes([len(properties)]) + properties if version == 5 else b"")
                         + text(client_id or unique("raw")) + text("guest") + text("guest")))
        first, body = self.packet()
        assert (first, body[1]) == (0x20, 0)
        return self

    def packet(self):
        """An MQTT packet's first byte and its body."""
        first, size, shift = self.input.read(1)[0], 0, 0
        while (byte := self.input.read(1)[0]) > 127:
            size, shift = size | (byte & 127) << shift, shift + 7
        return first, self.input.read(size | byte << shift)

    def stomp_connect(self, headers="accept-version:1.2\n"):
        self.send(f"CONNECT\nlogin:guest\npasscode:guest\n{headers}\n\0".encode())
        self.connected = self.frame()
        assert self.connected.startswith("CONNECTED\n")
        return self

    def frame(self):
        """A STOMP frame that has no NUL in its body."""
        return b"".join(iter(lambda: self.input.read(1) or b"\0", b"\0")).decode().lstrip("\n")

    def rest(self):
        return self.input.read()

    def drop(self):
        self.input.close()
        self.socket.close()


class Stomp(stomp.ConnectionListener):
    """A stomp.py client."""

    def __init__(self, node, version="1.2", vhost="/", user="guest", password="guest", **options):
        kind = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}[version]
        self.version, self.messages, self.answers = version, queue.Queue(), queue.Queue()
        self.stomp = kind([(HOST, node.ports["stomp"])], reconnect_attempts_max=1,
                          **(options if version == "1.0" else options | {"vhost": vhost}))
        self.stomp.set_listener("test", self)
        self.stomp.connect(user, password)
        self.greeting = self.answers.get(timeout=PATIENCE_S)

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.answers.put(frame)

    on_connected = on_error = on_receipt

    def ask(self, command, body="", **headers):
        """The RECEIPT or ERROR. In the headers' names, "_" stands for "-"."""
        self.tell(command, body, receipt=unique("r"), **headers)
        return self.answers.get(timeout=PATIENCE_S)

    def tell(self, command, body="", **headers):
        self.stomp.send_frame(command, {name.replace("_", "-"): str(value) for name, value in headers.items()}, body)

    def do(self, command, body="", **headers):
        answer = self.ask(command, body, **headers)
        assert answer.cmd == "RECEIPT", answer

    def send(self, destination, *payloads, **headers):
        for payload in payloads:
            self.do("SEND", payload, destination=destination, **headers)

    def subscribe(self, destination, id="s", **headers):
        self.do("SUBSCRIBE", destination=destination, id=id, **headers)

    def settle(self, command, message, **headers):
        name = {"id": message.headers["ack"]} if self.version == "1.2" else {
            "message_id": message.headers["message-id"], "subscription": message.headers["subscription"]}
        (self.tell if "transaction" in headers else self.do)(command, **name, **headers)

    def take(self, count=1):
        return [self.messages.get(timeout=PATIENCE_S) for _ in range(count)]

    def texts(self, count=1):
        return [message.body for message in self.take(count)]

    def quiet(self):
        with contextlib.suppress(queue.Empty):
            return not self.messages.get(timeout=QUIET_S)
        return True

    def drop(self):
        self.stomp.transport.disconnect_socket()
