"""MQTT and STOMP clients that share ids and queues, never wait for an answer, and leave at any moment."""

import contextlib
import os
import random
import socket
import struct

from support.fronts import Mqtt, Stomp, front_nodes, packet, text
from support.nodes import HOST
from support.waiting import PATIENCE_S, eventually

SEED, STEPS = int(os.environ.get("SEED", 1)), int(os.environ.get("STEPS", 3000))


def mqtt_packets(dice):
    will = b"\5\x18\0\0\0" + bytes([dice.randrange(2)]) + text("a/will") + text("gone")
    yield packet(0x10, text("MQTT") + bytes([5, 0xEC | dice.choice([0, 2]), 0, 0, 5, 0x11, 0, 0, 0, dice.randrange(2)])
                 + text(dice.choice("uvwxyz")) + will + text("guest") + text("guest"))
    while True:
        topic, pattern = text(dice.choice(["a", "a/b", "c"])), text(dice.choice(["a", "a/+", "#"]))
        yield dice.choices([
            packet(0x30 | dice.randrange(2), topic + b"\0" + bytes(dice.choice([0, 1, 20000]))),
            packet(0x32 | dice.randrange(2), topic + b"\0\1\0x"),
            packet(0x82, b"\0\1\0" + pattern + bytes([dice.choice([0, 1, 5, 0x19])]) + topic + b"\1"),
            packet(0xA2, b"\0\1\0" + pattern), packet(0x40, bytes([0, dice.randint(1, 9)])), packet(0xE0)],
            [5, 5, 5, 3, 3, 1])[0]


def stomp_frames(dice):
    yield b"CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n\n\0"
    names = {"id": [], "transaction": []}

    def fresh(kind):
        names[kind].append(f"{kind}:{dice.random()}\n")
        return names[kind][-1]

    while True:
        to = "destination:" + dice.choice(["/queue/q", "/topic/a.b", "/topic/#", "/exchange/amq.fanout"]) + "\n"
        frames = [lambda: f"SEND\n{to}" + dice.choice(["", "reply-to:/temp-queue/r\n", *names["transaction"]]),
                  lambda: f"SUBSCRIBE\n{to}{fresh('id')}" + dice.choice(["", "ack:client\n", "durable:true\n"]),
                  lambda: "BEGIN\n" + fresh("transaction")]
        if names["id"]:
            frames.append(lambda: "UNSUBSCRIBE\ndurable:true\n" + names["id"].pop())
        if names["transaction"]:
            frames.append(lambda: dice.choice(["COMMIT\n", "ABORT\n"]) + names["transaction"].pop())
        yield (dice.choice(frames)() + dice.choice(["", "receipt:1\n"]) + "\n\0").encode()


def test_nothing_is_left_of_clients_that_leave_at_any_moment(lab, client):
    dice, nodes, peers = random.Random(SEED), front_nodes(lab, 2), {}
    for _ in range(STEPS):
        slot = dice.randrange(8)
        if slot not in peers:
            protocol, script = dice.choice([("mqtt", mqtt_packets), ("stomp", stomp_frames)])
            peers[slot] = socket.create_connection((HOST, dice.choice(nodes).ports[protocol]), PATIENCE_S), script(dice)
        peer, script = peers[slot]
        with contextlib.suppress(ConnectionError):
            if dice.randrange(15):
                peer.sendall(next(script))
                if not dice.randrange(4):
                    peer.settimeout(0.001)
                    with contextlib.suppress(TimeoutError):
                        peer.recv(1 << 20)
                    peer.settimeout(PATIENCE_S)
                continue
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", dice.randrange(2), 0))
        peers.pop(slot)[0].close()
    for peer, _ in peers.values():
        peer.close()
    eventually(lambda: nodes[0].ctl_json("list_connections", "name"), [])
    eventually(lambda: [row for row in nodes[0].ctl_json("list_queues", "name", "exclusive", "consumers")
                        if row["exclusive"] or row["consumers"] or row["name"].startswith("mqtt-")], [])
    mqtt = client(Mqtt, nodes[0])
    mqtt.subscribe("end")
    client(Stomp, nodes[1]).send("/topic/end", "alive")
    assert mqtt.texts() == ["alive"]
