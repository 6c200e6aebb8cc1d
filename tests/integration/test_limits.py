"""Stated limits at their edges. test_bad_input.py has those of frames and of the handshake."""

import pytest
from pika import spec
from pika.exceptions import AMQPConnectionError
from support.client import (NOT_ALLOWED, PRECONDITION_FAILED, bodies, declare, declare_exchange, depth, drain, publish,
                            refused)
from support.far import define, wait_for_row
from support.waiting import eventually
from support.web import api_of
from support.wire import header, message, method

pytestmark = pytest.mark.usefixtures("lab")  # Other brokers have other limits, so these are skipped for them.


def test_default_message_size(wire):
    wire.send(method(spec.Basic.Publish()), header(128 << 20), method(spec.Basic.Publish(), 2),
              header((128 << 20) + 1, channel=2))
    wire.expect_close(PRECONDITION_FAILED, f"max size {128 << 20}", channel=2)


def test_default_number_of_channels(fresh):
    fresh.open(channels=0, channel_max=2047)
    fresh.send(*(method(spec.Channel.Open(), number) for number in range(1, 2048)))
    for number in range(1, 2048):
        fresh.expect(spec.Channel.OpenOk, number)
    fresh.send(method(spec.Channel.Open(), 2048))
    fresh.expect_close(NOT_ALLOWED, "channel_max (2047)")


def test_smallest_frame_size(local, fresh):
    queue = local.queue()
    fresh.open(frame_max=4096).send(message(queue, bytes(10_000), piece=4088))
    assert fresh.get(queue)[1] == bytes(10_000)


def test_deepest_table(local):
    ch, queue, headers = local.channel(), local.queue(), {}
    for _ in range(63):
        headers = {"a": headers}
    publish(ch, queue, "deep", headers=headers)
    assert [found.headers for found in drain(ch, queue)] == [headers]


def test_uncommitted_size_counts_over_a_connection_and_ends_with_the_commit(lab, connect):
    first = connect(lab.node({"max_transaction_size": 100_000}), confirm=False)
    queue = declare(first)
    first.tx_select()
    for _ in range(2):
        publish(first, queue, "x" * 60_000)
        with refused(first, PRECONDITION_FAILED, "exceed the limit of 100000 bytes") as second:
            second.tx_select()
            publish(second, queue, "x" * 60_000)
        first.tx_commit()
    assert depth(first, queue) == 2


def test_headers_that_a_binding_may_match(local):
    ch, queue = local.channel(), local.queue()
    ch.queue_bind(queue, "amq.headers", "", {str(n): 1 for n in range(1024)})
    with refused(ch, PRECONDITION_FAILED, "at most 1024 headers") as spare:
        spare.queue_bind(queue, "amq.headers", "", {str(n): 1 for n in range(1025)})


@pytest.mark.parametrize("word", ["#", "#.a", "#.*"])
def test_topic_pattern_that_would_backtrack_for_ever(local, word):
    ch, queue = local.channel(), local.queue()
    exchange = declare_exchange(ch, "topic")
    ch.queue_bind(queue, exchange, f"{word}." * 60 + "end")
    publish(ch, "a." * 120 + "other", "missed", exchange=exchange)
    publish(ch, "a." * 120 + "end", "matched", exchange=exchange)
    assert bodies(drain(ch, queue)) == ["matched"]


def test_policy_pattern_that_would_backtrack_for_ever(node, connect):
    node.set_policy("short", "^(a+)+$", {"max-length": 1})
    ch = connect(node)
    queues = [declare(ch, name="a" * 250 + end) for end in ("a", "b")]
    for queue in queues:
        publish(ch, queue, "1", "2")
    assert [depth(ch, queue) for queue in queues] == [1, 2]


@pytest.mark.parametrize("key", ["connection_max", "max_connections"])
def test_connections_of_a_node(lab, connect, key):
    node = lab.node({key: 2})
    define(node, "shovel", "s", {"src_uri": "amqp://", "src_queue": "q", "dest_uri": "amqp://", "dest_queue": "r"})
    wait_for_row(node, "shovel_status", state="running")
    first, _ = connect(node), connect(node)
    with pytest.raises(AMQPConnectionError, match=r"node connection limit \(2\) is reached"):
        connect(node)
    api_of(node).get("/api/aliveness-test/%2F")
    first.connection.close()
    eventually(lambda: len(node.ctl_json("list_connections")), 3)
    connect(node)
