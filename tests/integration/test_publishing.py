"""Bodies, properties, returns, confirms and `immediate`."""

import datetime
import decimal
import random

import pika
import pytest
from support.client import (NO_CONSUMERS, NO_ROUTE, NOT_FOUND, PERSISTENT, PRECONDITION_FAILED, TRANSIENT, Consumer,
                            Pipeline, bodies, declare_exchange, depth, drain, get, numbered, publish, refused, unique)
from support.waiting import eventually

NOON = datetime.datetime(2024, 5, 6, 12, 0, 0)
HEADERS = {"text": "é漢", "empty": "", "bytes": b"\x00\xff", "int": -7, "long": 2**40, "yes": True, "void": None,
           "decimal": decimal.Decimal("3.14"), "time": NOON, "array": [1, "two", [3]], "table": {"a": {"b": 1}}}
PROPERTIES = {"content_type": "text/plain", "content_encoding": "utf-8", "headers": HEADERS, "priority": 4,
              "delivery_mode": PERSISTENT, "correlation_id": "c", "reply_to": "r", "expiration": "600000",
              "message_id": "m", "timestamp": 1714996800, "type": "t", "user_id": "guest", "app_id": "a",
              "cluster_id": "k"}


def test_all_properties_arrive_unchanged(site, ch):
    queue = site.queue()
    publish(ch, queue, "by get", "by consume", **PROPERTIES)
    assert vars(get(ch, queue).properties) == PROPERTIES
    assert vars(Consumer(ch, queue).take(1)[0].properties) == PROPERTIES


def test_absent_properties_stay_absent(site, ch):
    queue = site.queue()
    publish(ch, queue, "bare", delivery_mode=None)
    assert set(vars(get(ch, queue).properties).values()) == {None}


@pytest.mark.parametrize("mode", [TRANSIENT, PERSISTENT])
def test_bodies_of_any_size_cross_frame_sizes(site, mode):
    queue, rng = site.queue(), random.Random(1)
    payloads = [rng.randbytes(size) for size in (0, 1, 8183, 8184, 8185, 131064, 131065, 3_000_000)]
    wide, narrow = site.channel(), site.channel(frame_max=8192)
    for publisher, reader in ((wide, narrow), (narrow, wide)):
        publish(publisher, queue, *payloads, delivery_mode=mode)
        assert [message.raw for message in drain(reader, queue)] == payloads


def test_delivery_names_its_exchange_and_key(site, ch):
    queue, exchange = site.queue(), declare_exchange(ch, "topic")
    ch.queue_bind(queue, exchange, "a.*")
    publish(ch, "a.b", "one", "two", exchange=exchange)
    method = get(ch, queue).method
    assert (method.exchange, method.routing_key, method.message_count, method.delivery_tag) == (exchange, "a.b", 1, 1)


def test_user_id_must_be_the_publisher(local):
    ch, queue = local.channel(), local.queue()
    with refused(ch, PRECONDITION_FAILED, "user_id property set to 'other' but authenticated user was") as spare:
        publish(spare, queue, "forged", user_id="other")
    assert depth(ch, queue) == 0


def test_missing_exchange_closes_the_channel(local):
    with refused(local.channel(), NOT_FOUND, "no exchange 'missing'") as spare:
        publish(spare, "key", "a", exchange="missing")


def test_unroutable_message_is_returned_only_if_mandatory(local):
    pipeline, key = Pipeline(local.channel()), unique("nowhere")
    pipeline.publish(key, "dropped")
    pipeline.publish(key, "returned", mandatory=True, message_id="m")
    pipeline.settle()
    [message] = pipeline.returned
    assert (message.method.reply_code, message.method.reply_text) == (NO_ROUTE, "NO_ROUTE")
    assert (message.method.routing_key, message.body, message.properties.message_id) == (key, "returned", "m")
    assert sorted(pipeline.acked) == ["dropped", "returned"]


def test_each_publish_is_confirmed_once_and_keeps_its_order(site, ch):
    queue, pipeline, sent = site.queue(), Pipeline(ch), numbered(1000)
    for body in sent:
        pipeline.publish(queue, body, delivery_mode=PERSISTENT if int(body) % 3 else TRANSIENT)
    pipeline.settle()
    assert sorted(pipeline.acked, key=int) == sent
    assert bodies(Consumer(ch, queue, auto_ack=True).take_only(1000)) == sent


def test_confirm_covers_every_queue_of_a_fanout(site, ch):
    exchange, queues = declare_exchange(ch, "fanout"), [site.queue() for _ in range(4)]
    for queue in queues:
        ch.queue_bind(queue, exchange)
    publish(ch, "", "a", "b", exchange=exchange)
    reader = site.channel(site.nodes[-1])
    assert [bodies(drain(reader, queue)) for queue in queues] == [["a", "b"]] * 4


def test_acks_and_nacks_are_told_apart_in_one_burst(site, ch):
    roomy, full = site.queue(), site.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    pipeline = Pipeline(ch)
    for body in numbered(100):
        pipeline.publish(full if int(body) % 2 else roomy, body)
    pipeline.settle()
    assert sorted(pipeline.acked, key=int) == numbered(100)[::2]
    assert sorted(pipeline.nacked, key=int) == numbered(100)[1::2]


def test_publishes_are_settled_when_their_queue_is_deleted(site, ch):
    queue, pipeline = site.queue(), Pipeline(ch)
    pipeline.publish(queue, *numbered(500))
    site.channel(site.home).queue_delete(queue)
    pipeline.settle()
    assert len(pipeline.acked) + len(pipeline.nacked) == 500


def test_unconfirmed_publishes_survive_a_polite_close(site, ch):
    queue, publisher = site.queue(), site.channel(confirm=False)
    publish(publisher, queue, *numbered(300))
    publisher.connection.close()
    eventually(lambda: depth(ch, queue), 300)


@pytest.mark.differs("RabbitMQ 4.2 may let a request overtake a publish to another node")
def test_get_sees_the_channels_own_publish(site):
    queue, ch = site.queue(), site.channel(confirm=False)
    for body in numbered(20):
        publish(ch, queue, body)
        assert bodies(drain(ch, queue)) == [body]


def test_bcc_is_routed_and_hidden(site, ch):
    first, copied, blind = site.queue(), site.queue(), site.queue()
    ch.basic_publish("", first, "a", pika.BasicProperties(headers={"CC": [copied], "BCC": [blind]}))
    assert [get(ch, queue).headers for queue in (first, copied, blind)] == [{"CC": [copied]}] * 3


@pytest.mark.differs("RabbitMQ does not implement immediate")
def test_immediate_returns_what_no_consumer_can_take(site, ch):
    queue, pipeline = site.queue(), Pipeline(ch)

    def send(body):
        pipeline.publish(queue, body, immediate=True)
        pipeline.settle()

    send("no consumer")
    consumer = Consumer(ch, queue, prefetch=1)
    send("taken")
    assert bodies(consumer.take(1)) == ["taken"]
    send("consumer is busy")
    assert [(m.body, m.method.reply_code) for m in pipeline.returned] == [
        ("no consumer", NO_CONSUMERS), ("consumer is busy", NO_CONSUMERS)]
    assert (depth(ch, queue), pipeline.nacked) == (0, [])


@pytest.mark.differs("RabbitMQ does not implement immediate")
def test_immediate_needs_one_taker_among_its_queues(site, ch):
    exchange, idle, served = declare_exchange(ch, "fanout"), site.queue(), site.queue()
    for queue in (idle, served):
        ch.queue_bind(queue, exchange)
    consumer, pipeline = Consumer(ch, served), Pipeline(ch)
    pipeline.publish("", "a", exchange=exchange, immediate=True)
    pipeline.settle()
    assert (bodies(consumer.take(1)), pipeline.returned, depth(ch, idle)) == (["a"], [], 0)
