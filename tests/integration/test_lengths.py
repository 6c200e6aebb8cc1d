"""Length limits, overflow modes and message priorities."""

import pika
import pytest
from pika import spec
from support.client import (Consumer, Pipeline, bodies, dead_letter_to, deaths, depth, drain, fill, get, numbered,
                            publish)
from support.wire import message, method


def test_drop_head_keeps_the_newest(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-max-length": 3} | dead_letter_to(graveyard))
    fill(ch, queue, numbered(100))
    assert bodies(drain(ch, queue)) == numbered(3, start=97)
    dropped = Consumer(ch, graveyard).take(97)
    assert (bodies(dropped), deaths(dropped[0])) == (numbered(97), [(queue, "maxlen", 1)])


def test_byte_limit_counts_bodies_only(site, ch):
    queue = site.queue({"x-max-length-bytes": 10})
    publish(ch, queue, "aaaa", "bbbb", "cc", "ddd", headers={"padding": "x" * 100})
    assert bodies(drain(ch, queue)) == ["bbbb", "cc", "ddd"]
    publish(ch, queue, "a", "larger than the limit")
    assert depth(ch, queue) == 0


def test_unacknowledged_messages_do_not_count(site, ch):
    queue = site.queue({"x-max-length": 2})
    publish(ch, queue, "a", "b")
    held = get(ch, queue)
    publish(ch, queue, "c")
    assert depth(ch, queue) == 2
    ch.basic_nack(held.tag)
    assert bodies(drain(ch, queue)) == ["b", "c"]


def test_length_zero_serves_only_a_waiting_consumer(site, ch):
    queue = site.queue({"x-max-length": 0})
    publish(ch, queue, "missed")
    consumer = Consumer(ch, queue)
    publish(ch, queue, "caught")
    assert bodies(consumer.take(1)) == ["caught"]


def test_reject_publish_nacks_until_there_is_room(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-max-length": 2, "x-overflow": "reject-publish"} | dead_letter_to(graveyard))
    pipeline = Pipeline(ch)
    pipeline.publish(queue, *numbered(5))
    pipeline.settle()
    assert sorted(pipeline.nacked) == ["2", "3", "4"]
    assert get(ch, queue, auto_ack=True).body == "0"
    publish(ch, queue, "5")
    assert (bodies(drain(ch, queue)), depth(ch, graveyard)) == (["1", "5"], 0)


def test_reject_publish_refuses_what_would_pass_the_byte_limit(site, ch):
    queue = site.queue({"x-max-length-bytes": 10, "x-overflow": "reject-publish"})
    pipeline = Pipeline(ch)
    pipeline.publish(queue, "aaaaaa", "bbbbbb", "cccc", "", "d")
    pipeline.settle()
    assert bodies(drain(ch, queue)) == ["aaaaaa", "cccc", ""]


@pytest.mark.parametrize("limit", [{"x-max-length": 0}, {"x-max-length-bytes": 2}], ids=str)
def test_message_that_could_never_fit_is_refused_though_a_consumer_waits(local, limit):
    ch, queue = local.channel(), local.queue(limit | {"x-overflow": "reject-publish"})
    Consumer(ch, queue)
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, queue, "abc")


@pytest.mark.differs("RabbitMQ 4.2 may let a request overtake a publish to another node")
def test_limit_applies_before_the_next_request_in_one_write(site, dial):
    wire = dial(site.node, site.vhost).open()
    queues = [site.queue({"x-max-length": 1}) for _ in range(3)]
    requests = [spec.Queue.Purge, spec.Basic.Get, spec.Basic.Consume]
    wire.send(*(message(queue, b"old") + message(queue, b"new") + method(request(queue=queue))
                for queue, request in zip(queues, requests)))
    assert wire.expect(spec.Queue.PurgeOk).message_count == 1
    assert (wire.expect(spec.Basic.GetOk).message_count, wire.content()[1]) == (0, b"new")
    wire.expect(spec.Basic.ConsumeOk)
    wire.expect(spec.Basic.Deliver)
    assert wire.content()[1] == b"new"


def test_reject_publish_dlx_nacks_and_dead_letters(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-max-length": 1, "x-overflow": "reject-publish-dlx"} | dead_letter_to(graveyard))
    publish(ch, queue, "kept")
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, queue, "refused")
    letter = get(ch, graveyard)
    assert (letter.body, deaths(letter), bodies(drain(ch, queue))) == ("refused", [(queue, "maxlen", 1)], ["kept"])


def test_higher_priority_comes_first_and_equals_keep_their_order(site, ch):
    queue, pipeline = site.queue({"x-max-priority": 9}), Pipeline(ch)
    for n in range(200):
        pipeline.publish(queue, str(n), priority=n * 7 % 12)
    pipeline.settle()
    expected = sorted(numbered(200), key=lambda body: -min(int(body) * 7 % 12, 9))
    assert bodies(Consumer(ch, queue).take(200)) == expected


def test_requeued_message_keeps_its_priority(site, ch):
    queue = site.queue({"x-max-priority": 255})
    publish(ch, queue, "middle", priority=100)
    held = get(ch, queue)
    publish(ch, queue, "none")
    publish(ch, queue, "later middle", priority=100)
    publish(ch, queue, "top", priority=255)
    ch.basic_nack(held.tag)
    assert bodies(drain(ch, queue)) == ["top", "middle", "later middle", "none"]


def test_urgent_message_overtakes_the_backlog_of_a_busy_consumer(site, ch):
    queue = site.queue({"x-max-priority": 2})
    publish(ch, queue, *numbered(5))
    consumer = Consumer(ch, queue, prefetch=1)
    [held] = consumer.take(1)
    publish(ch, queue, "urgent", priority=2)
    ch.basic_ack(held.tag)
    assert bodies(consumer.take(1)) == ["urgent"]


def test_plain_queue_ignores_priority(site, ch):
    queue = site.queue()
    publish(ch, queue, "low", priority=0)
    publish(ch, queue, "high", priority=9)
    assert bodies(drain(ch, queue)) == ["low", "high"]
