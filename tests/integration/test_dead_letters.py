"""Dead-lettering and the x-death history."""

import datetime

import pytest
from pika import spec
from support.bulk import consume_in_order, pour
from support.client import (Consumer, bodies, dead_letter_to, deaths, declare, declare_exchange, depth, drain,
                            exists, fill, get, numbered, publish, unique)
from support.waiting import QUIET_S, eventually
from support.wire import method


def reject_next(ch, queue):
    ch.basic_reject(get(ch, queue).tag, requeue=False)


def test_dead_letter_keeps_its_key_and_records_its_death(site, ch):
    entry, dead = declare_exchange(ch), declare_exchange(ch)
    queue, graveyard = site.queue({"x-dead-letter-exchange": dead}), declare(ch)
    ch.queue_bind(queue, entry, "key")
    ch.queue_bind(graveyard, dead, "key")
    publish(ch, "key", "a", exchange=entry, expiration="600000", message_id="m", headers={"own": 1})
    reject_next(ch, queue)
    message = get(ch, graveyard)
    assert (message.method.exchange, message.method.routing_key, message.redelivered) == (dead, "key", False)
    assert (message.properties.message_id, message.properties.expiration, message.headers["own"]) == ("m", None, 1)
    [death] = message.headers["x-death"]
    assert abs(death.pop("time") - datetime.datetime.utcnow()) < datetime.timedelta(minutes=5)
    assert death == {"count": 1, "reason": "rejected", "queue": queue, "exchange": entry, "routing-keys": ["key"],
                     "original-expiration": "600000"}


def retry_loop(site):
    """A queue whose rejects come back to it after a short wait in another."""
    work = unique("work")
    wait = site.queue({"x-message-ttl": 5} | dead_letter_to(work))
    return site.queue(dead_letter_to(wait), name=work), wait


def test_retry_loop_counts_each_round(site, ch):
    work, wait = retry_loop(site)
    publish(ch, work, "a")
    for _ in range(3):
        reject_next(ch, work)
    message = get(ch, work)
    assert deaths(message) == [(wait, "expired", 3), (work, "rejected", 3)]
    assert [message.headers[f"x-first-death-{part}"] for part in ("queue", "reason", "exchange")] == [
        work, "rejected", ""]


@pytest.mark.differs("RabbitMQ 3.10 has no x-last-death headers")
def test_last_death_is_named(site, ch):
    work, wait = retry_loop(site)
    publish(ch, work, "a")
    reject_next(ch, work)
    headers = get(ch, work).headers
    assert [headers[f"x-last-death-{part}"] for part in ("queue", "reason", "exchange")] == [wait, "expired", ""]


def test_cycle_without_a_rejection_ends(site, ch):
    exchange, first = declare_exchange(ch, "fanout"), unique("q")
    second, witness = site.queue({"x-message-ttl": 0, "x-dead-letter-exchange": exchange}), site.queue()
    site.queue({"x-max-length": 0} | dead_letter_to(second), name=first)
    for queue in (first, witness):
        ch.queue_bind(queue, exchange)
    publish(ch, first, "a")
    [message] = Consumer(ch, witness).take_only(1)
    assert deaths(message) == [(second, "expired", 1), (first, "maxlen", 1)]


def test_dead_letter_follows_cc_without_its_own_key(site, ch):
    exchange, graveyard = declare_exchange(ch), site.queue()
    queue = site.queue({"x-dead-letter-exchange": exchange})
    ch.queue_bind(graveyard, exchange, "copy")
    publish(ch, queue, "a", headers={"CC": ["copy"], "BCC": ["blind"]})
    reject_next(ch, queue)
    message = get(ch, graveyard)
    assert (message.headers["x-death"][0]["routing-keys"], "BCC" in message.headers) == ([queue, "copy"], False)


def test_malformed_history_is_replaced(site, ch):
    graveyard = site.queue()
    queue = site.queue(dead_letter_to(graveyard))
    publish(ch, queue, "a", headers={"x-death": "junk"})
    reject_next(ch, queue)
    assert deaths(get(ch, graveyard)) == [(queue, "rejected", 1)]


def test_missing_exchange_drops_the_dead_letter(site, ch):
    queue = site.queue({"x-dead-letter-exchange": unique("missing")})
    publish(ch, queue, "a", "b")
    reject_next(ch, queue)
    assert bodies(drain(ch, queue)) == ["b"]


def test_purge_and_delete_make_no_dead_letters(site, ch):
    graveyard = site.queue()
    queue = site.queue(dead_letter_to(graveyard))
    for remove in (ch.queue_purge, ch.queue_delete):
        publish(ch, queue, "a")
        remove(queue)
    ch.connection.sleep(QUIET_S)
    assert depth(ch, graveyard) == 0


def test_many_rejects_cross_nodes_in_order(site, ch):
    graveyard = declare(site.channel(site.nodes[-1]))
    queue = site.queue(dead_letter_to(graveyard))
    fill(ch, queue, numbered(500))
    ch.basic_nack(Consumer(ch, queue).take(500)[-1].tag, multiple=True, requeue=False)
    assert bodies(Consumer(ch, graveyard).take_only(500)) == numbered(500)


@pytest.mark.differs("RabbitMQ 4.2 loses it if the queue is on another node")
@pytest.mark.parametrize("ending", ["cancel", "close", "delete"])
def test_reject_just_before_the_queue_ends_is_dead_lettered(site, ch, dial, ending):
    graveyard = site.queue()
    queue = site.queue(dead_letter_to(graveyard), auto_delete=True)
    publish(ch, queue, "a")
    wire = dial(site.node, site.vhost).open()
    wire.call(spec.Basic.Consume(queue=queue, consumer_tag="c"))
    wire.expect(spec.Basic.Deliver)
    end = {"cancel": spec.Basic.Cancel("c"), "close": spec.Channel.Close(200, "", 0, 0),
           "delete": spec.Queue.Delete(queue=queue)}[ending]
    wire.send(method(spec.Basic.Reject(1, requeue=False)), method(end))
    assert get(ch, graveyard).body == "a"


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_the_end_of_a_queue_waits_for_more_dead_letters_than_it_sends_at_once(site, ch, dial, ending):
    graveyard = site.queue()
    queue = site.queue(dead_letter_to(graveyard), auto_delete=True)
    pour(ch, queue, 100)
    wire = dial(site.node, site.vhost).open()
    wire.call(spec.Basic.Consume(queue=queue, consumer_tag="c"))
    for _ in range(100):
        wire.expect(spec.Basic.Deliver)
        wire.content()
    end = spec.Basic.Cancel("c") if ending == "cancel" else spec.Queue.Delete(queue=queue)
    wire.send(method(spec.Basic.Nack(100, multiple=True, requeue=False)), method(end))
    eventually(lambda: exists(ch, queue), False)
    consume_in_order(ch, graveyard, 100)


def test_letter_is_flagged_only_if_it_may_be_a_repeat(node, connect):
    ch = connect(node)
    exchange, graveyard = declare_exchange(ch, "fanout"), declare(ch)
    queue = declare(ch, {"x-dead-letter-exchange": exchange})
    for target in graveyard, declare(ch, {"x-max-length": 0, "x-overflow": "reject-publish"}):
        ch.queue_bind(target, exchange)
    publish(ch, queue, "a")
    ch.basic_reject(get(ch, queue).tag, requeue=True)
    reject_next(ch, queue)
    assert not get(ch, graveyard, auto_ack=True).redelivered
    publish(ch, queue, "synced")
    node.kill()
    node.start()
    ch = connect(node)
    reject_next(ch, queue)
    letter = get(ch, graveyard)
    assert (letter.body, letter.redelivered) == ("a", True)


def test_a_full_target_delays_a_deletion_only_for_a_while(node, connect):
    ch = connect(node)
    queue = declare(ch, dead_letter_to(declare(ch, {"x-max-length": 0, "x-overflow": "reject-publish"})))
    pour(ch, queue, 100)
    ch.basic_nack(Consumer(ch, queue).take(100)[-1].tag, multiple=True, requeue=False)
    ch.queue_delete(queue)
    assert f"queue '{queue}' in vhost '/' is deleted with dead letters" in node.log()
