"""Acknowledgement, requeueing, prefetch and the delivery limit."""

import random

import pytest
from pika import spec
from support.client import (NOT_IMPLEMENTED, PRECONDITION_FAILED, QUORUM, Consumer, bodies, dead_letter_to, deaths,
                            depth, disconnected, drain, drop, fill, get, numbered, publish, pump_until, refused)
from support.waiting import QUIET_S, eventually
from support.wire import method


def left_after_close(ch, reader, queue, count):
    reader.close()
    eventually(lambda: depth(ch, queue), count)
    return bodies(drain(ch, queue))


@pytest.mark.parametrize("settle, left", [
    (lambda c: c.basic_ack(3), "0134"),
    (lambda c: c.basic_ack(3, multiple=True), "34"),
    (lambda c: c.basic_reject(2, requeue=False), "0234"),
    (lambda c: c.basic_nack(4, multiple=True, requeue=False), "4"),
    (lambda c: (c.basic_ack(2), c.basic_ack(4, multiple=True)), "4"),
], ids=["ack", "ack-multiple", "reject", "nack-multiple", "multiple-over-a-gap"])
def test_only_unsettled_messages_return(site, ch, settle, left):
    queue, reader = site.queue(), site.channel()
    publish(ch, queue, *numbered(5))
    Consumer(reader, queue).take(5)
    settle(reader)
    assert left_after_close(ch, reader, queue, len(left)) == list(left)


def test_acks_in_any_order(site, ch):
    queue, reader = site.queue(), site.channel()
    fill(ch, queue, numbered(500))
    messages = Consumer(reader, queue).take(500)
    random.Random(2).shuffle(messages)
    for message in messages[50:]:
        reader.basic_ack(message.tag)
    assert left_after_close(ch, reader, queue, 50) == sorted(bodies(messages[:50]), key=int)


def test_one_ack_settles_several_queues(site, ch):
    first, second, reader = site.queue(), site.queue(), site.channel()
    for queue in (first, second):
        publish(ch, queue, "acked", "kept")
        get(reader, queue)
    reader.basic_ack(0, multiple=True)
    reader.close()
    assert [bodies(drain(ch, queue)) for queue in (first, second)] == [["kept"], ["kept"]]


def test_requeue_restores_the_order_and_sets_redelivered(site, ch):
    queue = site.queue()
    publish(ch, queue, *numbered(4))
    held = [get(ch, queue) for _ in range(3)]
    for index in (1, 2, 0):
        ch.basic_reject(held[index].tag)
    again = drain(ch, queue)
    assert (bodies(again), [m.redelivered for m in again]) == (numbered(4), [True, True, True, False])


def test_lost_connection_requeues(site, ch):
    queue, reader = site.queue(), site.channel()
    publish(ch, queue, "a", "b")
    Consumer(reader, queue).take(2)
    drop(reader.connection)
    assert [(m.body, m.redelivered) for m in Consumer(ch, queue).take(2)] == [("a", True), ("b", True)]


def test_recover_redelivers_under_new_tags(site, ch):
    queue = site.queue()
    publish(ch, queue, "a", "b")
    consumer = Consumer(ch, queue)
    consumer.take(2)
    ch.basic_recover(requeue=True)
    assert [(m.body, m.tag, m.redelivered) for m in consumer.take(2)] == [("a", 3, True), ("b", 4, True)]


def test_unknown_tag_closes_the_channel(local):
    ch, queue = local.channel(), local.queue()
    publish(ch, queue, "a")
    with refused(ch, PRECONDITION_FAILED, "unknown delivery tag 7") as spare:
        spare.basic_nack(7)
    with refused(ch, PRECONDITION_FAILED, "unknown delivery tag 1") as spare:
        spare.basic_ack(get(spare, queue, auto_ack=True).tag)


def test_prefetch_is_refilled_by_each_settlement(site, ch):
    queue = site.queue()
    publish(ch, queue, *numbered(8))
    consumer = Consumer(ch, queue, prefetch=3)
    consumer.take_only(3)
    assert depth(ch, queue) == 5
    ch.basic_reject(1, requeue=False)
    assert bodies(consumer.take_only(1)) == ["3"]
    ch.basic_ack(3, multiple=True)
    assert bodies(consumer.take_only(2)) == ["4", "5"]


def test_prefetch_counts_for_each_consumer(site, ch):
    queues = [site.queue(), site.queue()]
    ch.basic_qos(prefetch_count=2)
    for queue in queues:
        publish(ch, queue, *numbered(3))
        assert bodies(Consumer(ch, queue).take_only(2)) == ["0", "1"]


def test_prefetch_does_not_limit_no_ack_or_get(site, ch):
    queue = site.queue()
    publish(ch, queue, *numbered(5))
    ch.basic_qos(prefetch_count=1)
    assert [get(ch, queue).body for _ in range(2)] == ["0", "1"]
    assert bodies(Consumer(ch, queue, auto_ack=True).take(3)) == ["2", "3", "4"]


def test_channel_prefetch_is_shared_and_can_change(site, ch):
    queues = [site.queue(), site.queue()]
    for queue in queues:
        publish(ch, queue, *numbered(4))
    ch.basic_qos(prefetch_count=3, global_qos=True)
    consumers = [Consumer(ch, queue) for queue in queues]

    def delivered():
        return sum(len(consumer.pending) for consumer in consumers)

    def expect(count):
        pump_until(ch, lambda: delivered() >= count, f"{count} deliveries")
        ch.connection.sleep(QUIET_S)
        assert delivered() == count

    expect(3)
    ch.basic_ack(1)
    expect(4)
    ch.basic_qos(prefetch_count=5, global_qos=True)
    expect(6)
    ch.basic_qos(prefetch_count=0, global_qos=True)
    expect(8)


def filled(site, ch, count):
    queue = site.queue()
    fill(ch, queue, numbered(count))
    return queue


@pytest.mark.parametrize(("earlier", "later"), [(1, 3), (3, 1)])
def test_prefetch_set_for_the_next_consumer_spares_the_earlier_one(site, ch, dial, earlier, later):
    queues, wire = [filled(site, ch, 5) for _ in range(2)], dial(site.node, site.vhost).open()
    for queue, count in zip(queues, (earlier, later)):
        wire.send(method(spec.Basic.Qos(prefetch_count=count)), method(spec.Basic.Consume(queue=queue)))
        wire.expect(spec.Basic.QosOk)
        wire.expect(spec.Basic.ConsumeOk)
        for _ in range(count):
            wire.expect(spec.Basic.Deliver)
            wire.content()
    wire.send(method(spec.Basic.Ack(1)))
    eventually(lambda: [depth(ch, queue) for queue in queues], [4 - earlier, 5 - later])


@pytest.mark.differs("RabbitMQ never changes the prefetch of a running consumer")
def test_prefetch_of_a_running_consumer_can_change(site, ch):
    consumer = Consumer(ch, filled(site, ch, 8), prefetch=1)
    consumer.take(1)
    ch.basic_qos(prefetch_count=3)
    consumer.take_only(2)
    ch.basic_qos(prefetch_count=1)
    ch.basic_ack(3, multiple=True)
    consumer.take_only(1)


def test_consumer_prefetch_lifts_the_channels(local):
    ch = local.channel()
    ch.basic_qos(prefetch_count=1, global_qos=True)
    Consumer(ch, filled(local, ch, 3), prefetch=2).take_only(2)


@pytest.mark.differs("RabbitMQ promises no order among them")
def test_consumers_take_turns_at_a_shared_prefetch(site, ch):
    queues, served = [filled(site, ch, 40) for _ in range(2)], []
    ch.basic_qos(prefetch_count=1, global_qos=True)
    for queue in queues:
        ch.basic_consume(queue, lambda _, delivery, *__: served.append(delivery.routing_key))
    for tag in range(1, 21):
        pump_until(ch, lambda: len(served) == tag, "a delivery")
        ch.basic_ack(tag)
    assert min(served.count(queue) for queue in queues) >= 5


def test_prefetch_one_shares_work_by_readiness(site, ch):
    queue = site.queue()
    stuck = Consumer(site.channel(site.home), queue, prefetch=1)
    publish(ch, queue, *numbered(20))
    assert bodies(stuck.take(1)) == ["0"]
    worker = Consumer(ch, queue, prefetch=1)
    for body in numbered(19, start=1):
        [message] = worker.take(1)
        assert message.body == body
        ch.basic_ack(message.tag)


def test_prefetch_size_is_not_implemented(local):
    with disconnected(NOT_IMPLEMENTED, "prefetch_size"):
        local.channel().basic_qos(prefetch_size=1000)


def test_delivery_limit_dead_letters_a_poison_message(site, ch):
    graveyard = site.queue()
    queue = site.queue(QUORUM | dead_letter_to(graveyard) | {"x-delivery-limit": 2})
    publish(ch, queue, "poison")
    consumer, counts = Consumer(ch, queue), []
    for _ in range(3):
        [message] = consumer.take(1)
        counts.append(message.headers.get("x-delivery-count", 0))
        ch.basic_nack(message.tag)
    assert counts == [0, 1, 2]
    assert deaths(get(ch, graveyard)) == [(queue, "delivery_limit", 1)]
    consumer.take_only(0)


def test_classic_queue_adds_no_delivery_count(site, ch):
    queue = site.queue()
    publish(ch, queue, "a")
    ch.basic_nack(get(ch, queue).tag)
    assert get(ch, queue).headers == {}
