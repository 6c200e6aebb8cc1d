"""One publisher and one subscriber of MQTT or STOMP, for scripts/bench.

Messages are sent in ready-made batches and counted by a pattern, so that Python does next to nothing for each."""

from __future__ import annotations

import contextlib
import re
import select
import socket
import time
from dataclasses import dataclass

from local_nodes import HOST, PATIENCE_S, Failure

BATCH, BATCHES_IN_FLIGHT = 100, 5
BODY = b"." * 256
TOPIC = b"\0\7bench/t"
UPGRADE = ("GET /ws HTTP/1.1\r\nHost: {}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
           "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: {}\r\n\r\n")


@dataclass(frozen=True)
class Script:
    """What is said, and patterns for what is heard."""

    protocol: str
    subprotocol: str
    logins: tuple[bytes, bytes]
    subscription: bytes
    batches: list[bytes]  # Sent in turn, so that no id is in flight twice.
    delivery: bytes  # Its group, if it has one, is the id to acknowledge.
    confirm: bytes = b""
    ack: bytes = b""


def packet(first: int, body: bytes) -> bytes:
    size = len(body)
    return bytes([first, size] if size < 128 else [first, size & 127 | 128, size >> 7]) + body


def mqtt(qos: int) -> Script:
    """With QoS 1, the subscriber's session is persistent."""
    def login(name: bytes, flags: int) -> bytes:
        return packet(0x10, b"\0\4MQTT\4" + bytes([flags]) + b"\0\0\0\3" + name + b"\0\5guest" * 2)

    batches = [b"".join(packet(0x30 | qos << 1, TOPIC + bytes([turn, n + 1]) * qos + BODY) for n in range(BATCH))
               for turn in range(2 * BATCHES_IN_FLIGHT)]
    return Script("mqtt", "mqtt", (login(b"pub", 0xC2), login(b"sub", 0xC0 if qos else 0xC2)),
                  packet(0x82, b"\0\1" + TOPIC + bytes([qos])), batches, TOPIC + b"(..)" * qos,
                  b"\x40\2.." * qos, b"\x40\2" * qos)


def stomp(receipts: bool) -> Script:
    login = b"CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n\n\0"
    send = b"SEND\ndestination:/queue/bench\n" + b"persistent:true\nreceipt:r\n" * receipts + b"\n" + BODY + b"\0"
    return Script("stomp", "v12.stomp", (login, login), b"SUBSCRIBE\nid:1\ndestination:/queue/bench\nreceipt:s\n\n\0",
                  [send * BATCH], b"MESSAGE\n", b"RECEIPT\n" * receipts)


SCRIPTS = {"mqtt": mqtt(0), "mqtt-qos1": mqtt(1), "stomp": stomp(False), "stomp-receipts": stomp(True)}


def listener_settings(name: str, port: int) -> str:
    """For a name in SCRIPTS, perhaps after "web-"."""
    protocol = SCRIPTS[name.removeprefix("web-")].protocol
    if not name.startswith("web-"):
        return f"{protocol}.listeners.tcp.default = {HOST}:{port}\n"
    return f"{protocol}.listeners.tcp = none\nweb_{protocol}.tcp.port = {port}\nweb_{protocol}.tcp.ip = {HOST}\n"


def plugin(name: str) -> str:
    return f"rabbitmq_{'web_' * name.startswith('web-')}{SCRIPTS[name.removeprefix('web-')].protocol}"


class Peer:
    def __init__(self, port: int, subprotocol: str, pattern: bytes) -> None:
        self.socket, self.web = socket.create_connection((HOST, port), PATIENCE_S), False
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pattern, self.tail, self.count = re.compile(pattern, re.DOTALL), b"", 0
        if subprotocol:
            self.ask(UPGRADE.format(HOST, subprotocol).encode())
            self.web = True

    def send(self, data: bytes) -> None:
        """A WebSocket frame's mask is zero, which leaves the data as it is."""
        size = bytes([0x80 | len(data)]) if len(data) < 126 else b"\xfe" + len(data).to_bytes(2, "big")
        self.socket.sendall(b"\x82" + size + bytes(4) + data if self.web else data)

    def read(self) -> bytes:
        if not (data := self.socket.recv(1 << 20)):
            raise Failure("the broker closed a connection")
        return data

    def ask(self, data: bytes) -> None:
        self.send(data)
        self.read()

    def matches(self) -> list[bytes]:
        """The end of one read is kept for the next, unless it has been matched."""
        data = self.tail + self.read()
        found: list[bytes] = self.pattern.findall(data)
        self.tail = self.pattern.split(data[-32:])[-1]
        self.count += len(found)
        return found


def exchange(name: str, port: int, seconds: float) -> tuple[int, float]:
    """How many messages were received, and confirmed if that was asked for, and in how many seconds."""
    script = SCRIPTS[name.removeprefix("web-")]
    subprotocol = script.subprotocol * name.startswith("web-")
    publisher, subscriber = Peer(port, subprotocol, script.confirm), Peer(port, subprotocol, script.delivery)
    with contextlib.closing(publisher.socket), contextlib.closing(subscriber.socket):
        publisher.ask(script.logins[0])
        subscriber.ask(script.logins[1])
        subscriber.ask(script.subscription)
        sent, done, began = 0, 0, time.monotonic()
        while (sending := time.monotonic() < began + seconds) or done < sent:
            while sending and sent - done < BATCH * BATCHES_IN_FLIGHT:
                publisher.send(script.batches[sent // BATCH % len(script.batches)])
                sent += BATCH
            if not (ready := select.select([publisher.socket, subscriber.socket], [], [], PATIENCE_S)[0]):
                raise Failure(f"{sent - done} messages were lost")
            if publisher.socket in ready:
                publisher.matches()
            if subscriber.socket in ready and (ids := subscriber.matches()) and script.ack:
                subscriber.send(script.ack + script.ack.join(ids))
            done = min(subscriber.count, publisher.count) if script.confirm else subscriber.count
        return done, time.monotonic() - began
