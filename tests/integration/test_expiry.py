"""Message TTL and x-expires. Deadlines are either short and awaited, or too long to pass."""

import time

import pika
from support.client import (PRECONDITION_FAILED, Consumer, bodies, dead_letter_to, deaths, depth, drain, exists, fill,
                            get, numbered, publish, refused)
from support.waiting import eventually

HOUR_MS = 3_600_000


def routable(ch, queue):
    """Unlike a passive declare, a publish does not count as use."""
    try:
        publish(ch, queue, "probe", mandatory=True)
    except pika.exceptions.UnroutableError:
        return False
    except pika.exceptions.NackError:
        pass  # The queue went while the probe was on its way.
    return True


def test_queue_ttl_expires_messages_unasked(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-message-ttl": 50} | dead_letter_to(graveyard))
    fill(ch, queue, numbered(200))
    assert bodies(Consumer(ch, graveyard).take(200)) == numbered(200)
    assert depth(ch, queue) == 0


def test_message_does_not_expire_early(site, ch):
    graveyard = site.queue()
    queue = site.queue(dead_letter_to(graveyard))
    sent = time.monotonic()
    publish(ch, queue, "delayed", expiration="300")
    assert get(ch, graveyard).body == "delayed"
    assert time.monotonic() - sent >= 0.29


def test_shorter_of_the_two_ttls_applies(site, ch):
    for queue_ttl, message_ttl in ((HOUR_MS, 20), (20, HOUR_MS)):
        queue = site.queue({"x-message-ttl": queue_ttl})
        publish(ch, queue, "brief", expiration=str(message_ttl))
        eventually(lambda: depth(ch, queue), 0)
    queue = site.queue({"x-message-ttl": 2**32 + 1})
    publish(ch, queue, "lasting", expiration=str(2**32 + 1))
    time.sleep(0.05)
    assert bodies(drain(ch, queue)) == ["lasting"]


def test_expired_message_behind_a_live_one_is_never_delivered(site, ch):
    queue = site.queue()
    publish(ch, queue, "first")
    publish(ch, queue, "brief", expiration="1")
    publish(ch, queue, "last")
    time.sleep(0.05)
    assert bodies(Consumer(ch, queue).take(2)) == ["first", "last"]


def test_ttl_zero_reaches_only_a_waiting_consumer(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-message-ttl": 0} | dead_letter_to(graveyard))
    publish(ch, queue, "missed")
    assert get(ch, graveyard).body == "missed"
    consumer = Consumer(ch, queue)
    publish(ch, queue, "caught")
    assert bodies(consumer.take(1)) == ["caught"]


def test_held_message_expires_only_when_requeued(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-message-ttl": 100} | dead_letter_to(graveyard))
    consumer = Consumer(ch, queue)
    publish(ch, queue, "held")
    [held] = consumer.take(1)
    time.sleep(0.15)
    assert depth(ch, graveyard) == 0
    ch.basic_nack(held.tag)
    assert deaths(get(ch, graveyard)) == [(queue, "expired", 1)]


def test_invalid_expiration_is_refused(local):
    ch, queue = local.channel(), local.queue()
    for expiration in ("soon", "", "-1", "1.5", " 1", "315360000001", "9" * 30):
        with refused(ch, PRECONDITION_FAILED, f"invalid expiration '{expiration}'") as spare:
            publish(spare, queue, "a", expiration=expiration)
    assert depth(ch, queue) == 0


def test_queue_expires_once_unused(site, ch):
    queue = site.queue()
    consumer = Consumer(ch, queue)
    site.set_policy(queue, {"expires": 100})
    time.sleep(0.3)
    assert exists(ch, queue)
    consumer.cancel()
    eventually(lambda: routable(ch, queue), False)


def test_expiring_queue_drops_its_messages_without_dead_letters(site, ch):
    graveyard = site.queue()
    queue = site.queue({"x-expires": 300} | dead_letter_to(graveyard))
    publish(ch, queue, "a")
    eventually(lambda: routable(ch, queue), False)
    assert depth(ch, graveyard) == 0
