"""What clients see when packets between real nodes vanish, and when they flow again."""

import contextlib

import pika
import pytest
from support.client import Consumer, Pipeline, bodies, declare, drain, numbered
from support.mirrors import Mirrored, copies, mirror_everything, wait_for_copies
from support.network import Network
from support.nodes import start_all
from support.waiting import wait_until

SETTINGS = {"cluster_silence_timeout": 1000, "loopback_users.guest": "false"}
ROUND = 100


@pytest.fixture
def network():
    with Network() as opened:
        yield opened


@pytest.fixture
def nodes(network, lab):
    """Three joined nodes, each on its own host. The first leads."""
    placed = [lab.node(SETTINGS, start=False) for _ in range(3)]
    for node in placed:
        network.place(node)
    start_all(placed)
    for node in placed[1:]:
        node.join(placed[0])
    yield placed
    network.heal()


class Stream:
    """A publisher and a consumer of one queue, who must see nothing but pauses."""

    def __init__(self, queue, publishing, consuming):
        self.queue, self.sent, self.received = queue, [], []
        self.pipeline, self.consumer = Pipeline(publishing), Consumer(consuming, queue, prefetch=ROUND // 4)

    def send(self):
        batch = numbered(ROUND, len(self.sent))
        self.sent += batch
        self.pipeline.publish(self.queue, *batch)

    def receive(self, count):
        while len(self.received) < count:
            [message] = self.consumer.take(1)
            self.consumer.channel.basic_ack(message.tag)
            self.received.append(message.body)

    def leave_in_flight(self):
        """Leaves a backlog, deliveries that are not acked, and publishes that may not be confirmed."""
        self.send()
        self.receive(len(self.sent) - ROUND // 2)
        self.send()

    def complete(self):
        self.send()
        self.pipeline.settle()
        assert self.pipeline.nacked == []
        self.receive(len(self.sent))
        assert (self.received, self.consumer.cancelled) == (self.sent, False)


@pytest.mark.parametrize("fault", ["isolated", "mute", "paused"])
def test_master_that_falls_silent_is_replaced_and_returns_as_a_slave(network, nodes, connect, fault):
    mirror_everything(nodes[0])
    queue, side = Mirrored(nodes, connect(nodes[0])), Mirrored(nodes, connect(nodes[0]))
    stream = Stream(queue.name, connect(queue.youngest), connect(queue.oldest))
    stale = Pipeline(connect(queue.master))
    stale.publish(side.name, "before")
    stale.settle()
    stream.leave_in_flight()
    if fault == "paused":
        queue.master.pause()
    elif fault == "isolated":
        network.cut(queue.master, *nodes[1:])
    else:
        for other in nodes[1:]:
            network.cut_one_way(queue.master, other)
    stale.publish(side.name, "cut off")
    stream.complete()
    assert copies(queue.oldest, queue.name) == [queue.oldest.name, queue.youngest.name]
    stale.channel.connection.process_data_events()
    assert stale.acked == ["before"]

    stream.leave_in_flight()
    network.heal()
    queue.master.resume()
    assert wait_for_copies(nodes[::-1], queue.name, 3) == [queue.oldest, queue.youngest, queue.master]
    stream.complete()
    with contextlib.suppress(pika.exceptions.AMQPConnectionError):  # A node that was declared down closes these.
        stale.settle()
    assert set(stale.acked) <= set(bodies(drain(connect(queue.oldest), side.name)))


@pytest.mark.parametrize("ends, both_ways", [((0, 1), True), ((1, 2), True), ((1, 0), False)],
                         ids=["leader", "followers", "one-way"])
def test_clients_at_the_ends_of_a_cut_link_see_only_a_pause(network, nodes, connect, ends, both_ways):
    home, away = (nodes[index] for index in ends)
    plain = declare(connect(home))
    nodes[0].set_policy("ha", "^mirrored$", {"ha-mode": "all"})
    mirrored = Mirrored(nodes, connect(home), name="mirrored").name
    streams = [Stream(queue, connect(away), connect(away)) for queue in (plain, mirrored)]
    for stream in streams:
        stream.leave_in_flight()
    (network.cut if both_ways else network.cut_one_way)(home, away)
    for stream in streams:
        stream.complete()
    assert wait_for_copies(nodes, mirrored, 3)[0] == home
    assert f"reaching {home.name} through" in away.log()

    links_made = away.log().count(f"linked to {home.name}")
    for stream in streams:
        stream.leave_in_flight()
    network.heal()
    wait_until(lambda: away.log().count(f"linked to {home.name}") > links_made, "the direct link")
    for stream in streams:
        stream.complete()
    assert wait_for_copies(nodes, mirrored, 3)[0] == home
    assert not any("declaring" in node.log() for node in nodes)
