"""Consumers: turns, cancellation, exclusivity, priorities and the single active consumer."""

import pika
import pytest
from support.client import (ACCESS_REFUSED, NOT_ALLOWED, PRECONDITION_FAILED, Consumer, bodies, consumer_count, depth,
                            disconnected, drain, drop, fill, numbered, publish, refused, try_get)
from support.waiting import eventually

SINGLE_ACTIVE = {"x-single-active-consumer": True}


def test_backlog_comes_before_live_messages(site, ch):
    queue = site.queue()
    assert try_get(ch, queue) is None
    publish(ch, queue, "a", "b")
    consumer = Consumer(ch, queue, consumer_tag="mine")
    publish(ch, queue, "c")
    assert [(m.body, m.tag, m.redelivered, m.method.consumer_tag) for m in consumer.take_only(3)] == [
        ("a", 1, False, "mine"), ("b", 2, False, "mine"), ("c", 3, False, "mine")]


def test_consumers_on_different_nodes_take_turns(site, ch):
    queue = site.queue()
    consumers = [Consumer(site.channel(node), queue) for node in (site.home, site.node, site.nodes[-1])]
    publish(ch, queue, *numbered(9))
    assert sorted(bodies(consumer.take(3)) for consumer in consumers) == [numbered(9)[n::3] for n in range(3)]


def test_no_ack_deliveries_do_not_return(site, ch):
    queue, reader = site.queue(), site.channel()
    publish(ch, queue, "a", "b")
    Consumer(reader, queue, auto_ack=True).take(2)
    reader.connection.close()
    publish(ch, queue, "c")
    assert bodies(drain(ch, queue)) == ["c"]


def test_cancel_stops_deliveries_and_keeps_acks_valid(site, ch):
    queue, reader = site.queue(), site.channel()
    consumer = Consumer(reader, queue)
    publish(ch, queue, "before")
    [held] = consumer.take(1)
    consumer.cancel()
    publish(ch, queue, "after")
    reader.basic_ack(held.tag)
    reader.close()
    assert (bodies(drain(ch, queue)), consumer_count(ch, queue)) == (["after"], 0)


def test_consumer_churn_loses_nothing(site, ch):
    queue, seen = site.queue(), []
    fill(ch, queue, numbered(200))
    for _ in range(10):
        reader = ch.connection.channel()
        taken = Consumer(reader, queue, prefetch=50).take(10)
        reader.basic_ack(taken[-1].tag, multiple=True)
        seen += bodies(taken)
        reader.close()
        eventually(lambda: depth(ch, queue), 200 - len(seen))
    assert seen + bodies(drain(ch, queue)) == numbered(200)


def test_deleting_the_queue_cancels_its_consumers(site, ch):
    queue = site.queue()
    consumer = Consumer(ch, queue, consumer_tag="reused")
    site.channel(site.home).queue_delete(queue)
    consumer.wait_cancelled()
    other = site.queue()
    publish(ch, other, "a")
    assert bodies(Consumer(ch, other, consumer_tag="reused").take(1)) == ["a"]


def test_duplicate_consumer_tag_closes_the_connection(local):
    ch, queue = local.channel(), local.queue()
    Consumer(ch, queue, consumer_tag="twice")
    with disconnected(NOT_ALLOWED, "attempt to reuse consumer tag 'twice'"):
        ch._impl._send_method(pika.spec.Basic.Consume(queue=queue, consumer_tag="twice"))
        ch.basic_qos()


def test_exclusive_consumer_is_alone(site, ch):
    queue = site.queue()
    for holder_exclusive in (True, False):
        holder = Consumer(site.channel(site.home), queue, exclusive=holder_exclusive)
        with refused(ch, ACCESS_REFUSED, "in exclusive use") as spare:
            Consumer(spare, queue, exclusive=not holder_exclusive)
        holder.cancel()
    Consumer(ch, queue, exclusive=True)
    assert consumer_count(ch, queue) == 1


def test_lower_priority_consumer_gets_only_the_overflow(site, ch):
    queue = site.queue()
    low = Consumer(site.channel(site.home), queue, arguments={"x-priority": -1})
    high = Consumer(site.channel(), queue, prefetch=2, arguments={"x-priority": 5})
    publish(ch, queue, *numbered(5))
    assert (bodies(high.take(2)), bodies(low.take(3))) == (["0", "1"], ["2", "3", "4"])


def test_consumer_priority_must_be_an_integer(local):
    with refused(local.channel(), PRECONDITION_FAILED, "invalid arg 'x-priority'") as spare:
        Consumer(spare, local.queue(), arguments={"x-priority": "high"})


def test_single_active_consumer_keeps_the_queue_while_busy(site, ch):
    queue = site.queue(SINGLE_ACTIVE)
    active, waiting = Consumer(site.channel(), queue, prefetch=1), Consumer(site.channel(site.home), queue)
    publish(ch, queue, "a", "b")
    [held] = active.take(1)
    waiting.take_only(0)
    active.channel.basic_ack(held.tag)
    assert bodies(active.take(1)) == ["b"]
    active.cancel()
    publish(ch, queue, "c")
    assert bodies(waiting.take_only(1)) == ["c"]


def test_next_single_active_consumer_inherits_the_unacknowledged(site, ch):
    queue = site.queue(SINGLE_ACTIVE)
    active, waiting = Consumer(site.channel(), queue, prefetch=1), Consumer(site.channel(site.home), queue)
    publish(ch, queue, "a", "b")
    active.take(1)
    drop(active.channel.connection)
    assert [(m.body, m.redelivered) for m in waiting.take(2)][0] == ("a", True)


def test_single_active_consumer_cannot_be_exclusive(local):
    with refused(local.channel(), ACCESS_REFUSED, "in exclusive use") as spare:
        Consumer(spare, local.queue(SINGLE_ACTIVE), exclusive=True)


@pytest.mark.differs("RabbitMQ does not implement channel.flow")
def test_channel_flow_pauses_deliveries(site, ch):
    queue, reader = site.queue(), site.channel()
    consumer = Consumer(reader, queue)
    assert reader.flow(False) is False
    publish(ch, queue, "a")
    consumer.take_only(0)
    assert reader.flow(True) is True
    assert bodies(consumer.take(1)) == ["a"]


@pytest.mark.differs("RabbitMQ looks for late acks only once a minute")
def test_consumer_timeout_closes_the_channel_and_requeues(site, ch):
    queue, reader = site.queue({"x-consumer-timeout": 200}), site.channel()
    publish(ch, queue, "neglected")
    Consumer(reader, queue).take(1)
    eventually(lambda: reader._impl.is_closed, True, reader.connection.sleep)
    assert reader._impl._closing_reason.reply_code == PRECONDITION_FAILED
    assert "timed out" in reader._impl._closing_reason.reply_text
    assert [(m.body, m.redelivered) for m in Consumer(ch, queue, auto_ack=True).take(1)] == [("neglected", True)]
