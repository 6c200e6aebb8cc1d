"""A client that writes and reads single frames. pika only encodes and decodes the methods."""

import socket
import struct

from pika import spec

from support.waiting import PATIENCE_S

GREETING = b"AMQP\0\0\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_ERROR, COMMAND_INVALID, CHANNEL_ERROR, UNEXPECTED_FRAME = 501, 503, 504, 505
CAPABILITIES = ("authentication_failure_close", "connection.blocked", "consumer_cancel_notify")


def counted(data):
    return len(data).to_bytes(4, "big") + data


def frame(kind, channel, payload=b""):
    return bytes([kind]) + channel.to_bytes(2, "big") + counted(payload) + b"\xce"


def method(value, channel=1):
    return frame(METHOD, channel, value.INDEX.to_bytes(4, "big") + b"".join(value.encode()))


def header(size, properties=b"\0\0", channel=1, class_id=60):
    return frame(HEADER, channel, struct.pack(">H2xQ", class_id, size) + properties)


def message(key, body, properties=b"\0\0", channel=1, piece=4000, **options):
    start = method(spec.Basic.Publish(routing_key=key, **options), channel) + header(len(body), properties, channel)
    return start + b"".join(frame(BODY, channel, body[at:at + piece]) for at in range(0, len(body), piece))


class Wire:
    """A socket to a broker. greet(), log_in() and open() each go one step further, taking the steps before."""

    def __init__(self, broker, vhost="/", port=None, tls=None):
        self.broker, self.vhost, self.frame_max = broker, vhost, 8192
        self.socket = socket.create_connection((broker.host, port or broker.port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.input = self.socket.makefile("rb")

    def close(self):
        self.input.close()
        self.socket.close()

    def greet(self):
        self.send(GREETING)
        return self.expect(spec.Connection.Start, 0)

    def start_ok(self, mechanism="PLAIN", response=None, capabilities=CAPABILITIES):
        response = f"\0{self.broker.user}\0{self.broker.password}" if response is None else response
        properties = {"capabilities": dict.fromkeys(capabilities, True)}
        self.send(method(spec.Connection.StartOk(properties, mechanism, response), 0))

    def log_in(self, **start_ok):
        self.greet()
        self.start_ok(**start_ok)
        return self.expect(spec.Connection.Tune, 0)

    def open(self, channels=1, channel_max=16, frame_max=8192, heartbeat=0, **start_ok):
        self.log_in(**start_ok)
        self.frame_max = frame_max
        self.send(method(spec.Connection.TuneOk(channel_max, frame_max, heartbeat), 0))
        self.call(spec.Connection.Open(self.vhost), 0)
        for channel in range(1, channels + 1):
            self.call(spec.Channel.Open(), channel)
        return self

    def send(self, *pieces):
        self.socket.sendall(b"".join(pieces))

    def read_frame(self):
        start = self.input.read(7)
        assert start, "the broker closed the socket"
        kind, channel, size = struct.unpack(">BHI", start)
        assert size + 8 <= self.frame_max
        rest = self.input.read(size + 1)
        assert rest[size:] == b"\xce"
        return kind, channel, rest[:size]

    def read(self, kind, channel):
        """The payload of the next frame, heartbeats apart, which must be of this kind and channel."""
        while (found := self.read_frame())[0] == HEARTBEAT:
            pass
        assert found[:2] == (kind, channel), found
        return found[2]

    def next_method(self, channel=1):
        payload = self.read(METHOD, channel)
        return spec.methods[int.from_bytes(payload[:4], "big")]().decode(payload, 4)

    def expect(self, kind, channel=1):
        found = self.next_method(channel)
        assert isinstance(found, kind), found
        return found

    def call(self, request, channel=1):
        """Sends a method and returns its -ok."""
        self.send(method(request, channel))
        found = self.next_method(channel)
        assert f"{request.NAME}Ok" == found.NAME, found
        return found

    def content(self, channel=1):
        """The encoded properties and the body that follow a method."""
        size, properties = (payload := self.read(HEADER, channel))[4:12], payload[12:]
        body = bytearray()
        while len(body) < int.from_bytes(size, "big"):
            body += self.read(BODY, channel)
        return properties, bytes(body)

    def get(self, queue, channel=1):
        self.call(spec.Basic.Get(queue=queue, no_ack=True), channel)
        return self.content(channel)

    def expect_close(self, code, text="", channel=0):
        close = self.expect(spec.Channel.Close if channel else spec.Connection.Close, channel)
        assert close.reply_code == code, close
        assert text in close.reply_text
        return close

    def rest(self):
        """All that comes until the broker closes the socket."""
        return self.input.read()


class Wires:
    """Makes a Wire, and closes them all in the end."""

    def __init__(self):
        self._opened = []

    def __call__(self, *args, **options):
        self._opened.append(Wire(*args, **options))
        return self._opened[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for wire in self._opened:
            wire.close()
