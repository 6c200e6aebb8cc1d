"""tx.select, tx.commit and tx.rollback."""

import pytest
from support.client import (PRECONDITION_FAILED, Consumer, bodies, declare_exchange, depth, drain, get, numbered,
                            publish, pump_until, refused, unique)
from support.waiting import eventually


@pytest.fixture
def tx(site):
    channel = site.channel(confirm=False)
    channel.tx_select()
    return channel


def test_publishes_appear_at_commit(site, ch, tx):
    first, second = site.queue(), site.queue()
    publish(tx, first, *numbered(50))
    publish(tx, second, "b")
    assert depth(tx, first) == 0
    tx.tx_commit()
    assert (bodies(drain(ch, first)), bodies(drain(ch, second))) == (numbered(50), ["b"])


def test_message_is_routed_when_published_not_when_committed(site, ch, tx):
    exchange, earlier, later = declare_exchange(ch, "fanout"), site.queue(), site.queue()
    ch.queue_bind(earlier, exchange)
    publish(tx, "", "a", exchange=exchange)
    tx.queue_bind(later, exchange)
    publish(tx, "", "b", exchange=exchange)
    tx.exchange_delete(exchange)
    tx.tx_commit()
    assert (bodies(drain(ch, earlier)), bodies(drain(ch, later))) == (["a", "b"], ["b"])


@pytest.mark.differs("RabbitMQ 4.2 closes the connection with 506")
def test_commit_passes_over_a_queue_deleted_since(site, ch, tx):
    gone, kept = site.queue(), site.queue()
    publish(tx, gone, "a", headers={"CC": [kept]})
    tx.queue_delete(gone)
    tx.tx_commit()
    assert bodies(drain(ch, kept)) == ["a"]


def test_rollback_and_close_discard_publishes(site, ch, tx):
    queue = site.queue()
    publish(tx, queue, "rolled back")
    tx.tx_rollback()
    tx.tx_commit()
    publish(tx, queue, "committed")
    tx.tx_commit()
    publish(tx, queue, "abandoned")
    tx.close()
    assert bodies(drain(ch, queue)) == ["committed"]


def test_acks_count_only_when_committed(site, ch, tx):
    queue = site.queue()
    publish(ch, queue, "committed", "rolled back", "abandoned")
    first, second, third = (get(tx, queue) for _ in range(3))
    tx.basic_ack(first.tag)
    tx.basic_ack(second.tag)
    tx.tx_rollback()
    tx.basic_ack(first.tag)
    tx.tx_commit()
    assert depth(tx, queue) == 0
    tx.basic_ack(third.tag)
    tx.close()
    eventually(lambda: depth(ch, queue), 2)
    assert bodies(drain(ch, queue)) == ["rolled back", "abandoned"]


def test_requeue_waits_for_the_commit(site, ch, tx):
    queue = site.queue()
    publish(ch, queue, "a")
    tx.basic_reject(get(tx, queue).tag)
    assert depth(tx, queue) == 0
    tx.tx_commit()
    assert get(ch, queue).redelivered


def test_uncommitted_ack_frees_no_prefetch(site, ch, tx):
    queue = site.queue()
    publish(ch, queue, "a", "b")
    consumer = Consumer(tx, queue, prefetch=1)
    tx.basic_ack(consumer.take(1)[0].tag)
    consumer.take_only(0)
    tx.tx_commit()
    assert bodies(consumer.take(1)) == ["b"]


def test_commit_fails_if_a_queue_refuses(site, ch):
    full = site.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    with refused(ch, PRECONDITION_FAILED, "partial tx completion") as spare:
        spare.tx_select()
        publish(spare, full, "a")
        spare.tx_commit()


def test_mandatory_publish_is_returned(local):
    channel, returned = local.channel(confirm=False), []
    channel.add_on_return_callback(lambda *message: returned.append(message[-1]))
    channel.tx_select()
    publish(channel, unique("nowhere"), "a", mandatory=True)
    channel.tx_commit()
    pump_until(channel, lambda: returned, "basic.return")
    assert returned == [b"a"]


@pytest.mark.parametrize("steps, text", [
    (["tx_commit"], "channel is not transactional"),
    (["tx_rollback"], "channel is not transactional"),
    (["tx_select", "confirm_delivery"], "cannot switch from tx to confirm mode"),
    (["confirm_delivery", "tx_select"], "cannot switch from confirm to tx mode"),
])
def test_wrong_mode_is_refused(local, steps, text):
    with refused(local.channel(), PRECONDITION_FAILED, text) as spare:
        for step in steps:
            getattr(spare, step)()
