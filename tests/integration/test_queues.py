"""Declaring, purging and deleting queues, and the queues that delete themselves."""

import pytest
from support.client import (ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, QUORUM, RESOURCE_LOCKED, Consumer, bodies,
                            consumer_count, declare, depth, drain, drop, exists, get, numbered, publish, refused,
                            unique)
from support.waiting import eventually


def test_declare_is_idempotent_and_reports_counts(site, ch):
    queue = site.queue()
    publish(ch, queue, "a", "b", "c")
    Consumer(site.channel(site.home), queue, prefetch=1).take(1)
    reply = ch.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 1)


def test_server_names_differ(local):
    ch = local.channel()
    names = {declare(ch, name="", exclusive=True) for _ in range(20)}
    assert len(names) == 20 and all(name.startswith("amq.gen-") for name in names)


def test_empty_name_means_the_last_declared_queue(local):
    ch = local.channel()
    queue = declare(ch)
    publish(ch, queue, "a", "b")
    assert get(ch, "", auto_ack=True).body == "a"
    assert ch.queue_purge("").method.message_count == 1


def test_reserved_prefix_is_refused(local):
    with refused(local.channel(), ACCESS_REFUSED, "reserved prefix 'amq.*'") as spare:
        declare(spare, name="amq.mine")


@pytest.mark.parametrize("suffix", ["é漢🐇", " ../a b\t'\";%s%n", "x" * 241], ids=["unicode", "punctuation", "longest"])
def test_any_name_works(site, ch, suffix):
    queue = site.queue(name=unique("q") + suffix)
    publish(ch, queue, "a")
    assert bodies(drain(ch, queue)) == ["a"]


def test_missing_queue_is_not_found(local):
    ch, queue = local.channel(), unique("missing")
    for action in (lambda c: c.queue_declare(queue, passive=True), lambda c: c.basic_get(queue),
                   lambda c: c.queue_purge(queue), lambda c: Consumer(c, queue)):
        with refused(ch, NOT_FOUND, f"no queue '{queue}' in vhost '{local.vhost}'") as spare:
            action(spare)
    assert ch.queue_delete(queue).method.message_count == 0


@pytest.mark.parametrize("first, second, text", [
    ({}, {"durable": False}, "'durable'"),
    ({}, {"auto_delete": True}, "'auto_delete'"),
    ({"arguments": {"x-message-ttl": 5}}, {"arguments": {"x-message-ttl": 6}}, "received '6' but current is '5'"),
    ({"arguments": {"x-max-length": 5}}, {}, "received none but current is the value '5' of type 'signedint'"),
    ({}, {"arguments": {"x-overflow": "drop-head"}}, "'x-overflow'"),
    ({}, {"arguments": {"x-max-priority": 3}}, "'x-max-priority'"),
    ({}, {"arguments": {"x-expires": 60000}}, "'x-expires'"),
    ({}, {"arguments": {"x-dead-letter-exchange": "x"}}, "'x-dead-letter-exchange'"),
    ({}, {"arguments": {"x-single-active-consumer": True}}, "'x-single-active-consumer'"),
    ({}, {"arguments": QUORUM}, "'x-queue-type'"),
])
def test_inequivalent_redeclare_is_refused(local, first, second, text):
    queue = local.queue(**first)
    with refused(local.channel(), PRECONDITION_FAILED, text) as spare:
        declare(spare, name=queue, **second)


def test_redeclare_ignores_what_does_not_matter(local):
    queue = local.queue({"x-max-length": 5, "x-note": "one"})
    assert local.queue({"x-queue-type": "classic", "x-note": "two", "x-max-length": 5}, name=queue) == queue
    assert local.channel().queue_declare(queue, passive=True, auto_delete=True).method.queue == queue


INVALID_ARGUMENTS = [
    ("x-message-ttl", -1), ("x-message-ttl", "5"), ("x-message-ttl", 315360000001), ("x-expires", 0),
    ("x-max-length", -1), ("x-max-length", True), ("x-max-length-bytes", "5"), ("x-max-priority", 256),
    ("x-overflow", "spill"), ("x-overflow", 1), ("x-queue-mode", "eager"), ("x-queue-type", "heap"),
    ("x-dead-letter-exchange", 1), ("x-dead-letter-routing-key", "without-exchange"), ("x-single-active-consumer", 1),
    ("x-max-age", "1D"), ("x-max-in-memory-length", 5), ("x-quorum-initial-group-size", 3),
    ("x-dead-letter-strategy", "at-least-once"),
]


def test_invalid_argument_is_named_and_creates_nothing(local):
    ch, queue = local.channel(), unique("q")
    for name, value in INVALID_ARGUMENTS:
        with refused(ch, PRECONDITION_FAILED, f"arg '{name}'") as spare:
            declare(spare, {name: value}, name=queue)
    assert not exists(ch, queue)


@pytest.mark.parametrize("arguments", [QUORUM, {"x-queue-type": "classic"}, {"x-queue-mode": "lazy"}], ids=str)
def test_queue_types_and_modes_are_accepted(site, ch, arguments):
    queue = site.queue(arguments)
    publish(ch, queue, *numbered(3))
    assert bodies(Consumer(ch, queue).take(3)) == numbered(3)


def test_quorum_queue_must_be_durable_and_shared(local):
    ch = local.channel()
    for flags, text in (({"durable": False}, "non-durable"), ({"exclusive": True}, "exclusive-owner"),
                        ({"auto_delete": True}, "auto-delete")):
        with refused(ch, PRECONDITION_FAILED, f"invalid property '{text}'") as spare:
            declare(spare, QUORUM, **flags)


def test_purge_spares_unacknowledged_messages(site, ch):
    queue = site.queue()
    publish(ch, queue, "held", "b", "c")
    held = get(ch, queue)
    assert ch.queue_purge(queue).method.message_count == 2
    ch.basic_nack(held.tag)
    publish(ch, queue, "later")
    assert bodies(drain(ch, queue)) == ["held", "later"]


def test_delete_reports_the_messages_lost(site, ch):
    queue = site.queue()
    publish(ch, queue, "a", "b")
    assert ch.queue_delete(queue).method.message_count == 2
    assert not exists(ch, queue)


def test_delete_if_empty(site, ch):
    queue = site.queue()
    publish(ch, queue, "a")
    with refused(ch, PRECONDITION_FAILED, f"queue '{queue}' in vhost '{site.vhost}' not empty") as spare:
        spare.queue_delete(queue, if_empty=True)
    assert bodies(drain(ch, queue)) == ["a"]
    ch.queue_delete(queue, if_empty=True)
    assert not exists(ch, queue)


def test_delete_if_unused(site, ch):
    queue = site.queue()
    consumer = Consumer(site.channel(site.home), queue)
    with refused(ch, PRECONDITION_FAILED, f"queue '{queue}' in vhost '{site.vhost}' in use") as spare:
        spare.queue_delete(queue, if_unused=True)
    consumer.cancel()
    ch.queue_delete(queue, if_unused=True)
    assert not exists(ch, queue)


def test_namesake_shares_nothing_with_a_deleted_queue(site, ch):
    queue = site.queue()
    ch.queue_bind(queue, "amq.direct", queue)
    publish(ch, queue, "held", "ready")
    held = get(ch, queue)
    ch.queue_delete(queue)
    site.queue(name=queue)
    ch.basic_nack(held.tag)
    publish(ch, queue, "by the old binding", exchange="amq.direct")
    publish(ch, queue, "new")
    assert bodies(drain(ch, queue)) == ["new"]


def test_auto_delete_waits_for_the_last_consumer(site, ch):
    queue = site.queue(auto_delete=True)
    publish(ch, queue, "a")
    assert bodies(drain(ch, queue)) == ["a"]
    first, second = Consumer(ch, queue), Consumer(site.channel(site.home), queue)
    second.cancel()
    assert consumer_count(ch, queue) == 1
    first.cancel()
    eventually(lambda: exists(ch, queue), False)


def test_auto_delete_follows_a_lost_connection(site, ch):
    queue = site.queue(auto_delete=True)
    drop(Consumer(site.channel(), queue).channel.connection)
    eventually(lambda: exists(ch, queue), False)


def test_exclusive_queue_belongs_to_its_connection(site, ch):
    owner = site.channel(site.home)
    queue = declare(owner, durable=False, exclusive=True)
    for action in (lambda c: declare(c, name=queue, durable=False, exclusive=True), lambda c: depth(c, queue),
                   lambda c: Consumer(c, queue), lambda c: c.queue_delete(queue)):
        with refused(ch, RESOURCE_LOCKED, "cannot obtain exclusive access") as spare:
            action(spare)
    publish(ch, queue, "anyone may publish")
    sibling = owner.connection.channel()
    owner.close()
    assert bodies(drain(sibling, queue)) == ["anyone may publish"]
    drop(sibling.connection)
    eventually(lambda: exists(ch, queue), False)


def test_exclusive_name_is_free_once_its_connection_has_closed(local):
    queue = unique("q")
    for _ in range(10):
        owner = local.channel()
        assert declare(owner, name=queue, durable=False, exclusive=True) == queue
        owner.connection.close()
