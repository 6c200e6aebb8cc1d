"""Policies and operator policies that set queue features."""

import pika
import pytest
from support.client import QUORUM, bodies, dead_letter_to, deaths, depth, drain, get, numbered, publish, unique
from support.waiting import eventually


def test_policy_applies_to_an_existing_queue_until_cleared(site, ch):
    queue = site.queue()
    publish(ch, queue, *numbered(5))
    policy = site.set_policy(queue, {"max-length": 2})
    eventually(lambda: depth(ch, queue), 2)
    site.ctl("clear_policy", policy)
    publish(ch, queue, "5")
    assert bodies(drain(ch, queue)) == ["3", "4", "5"]


def test_policy_applies_to_a_later_queue(site, ch):
    graveyard, queue = site.queue(), unique("q")
    site.set_policy(queue, {"message-ttl": 10, "dead-letter-exchange": "", "dead-letter-routing-key": graveyard})
    site.queue(name=queue)
    publish(ch, queue, "a")
    assert deaths(get(ch, graveyard)) == [(queue, "expired", 1)]


def test_only_the_highest_priority_policy_applies(local):
    ch, queue = local.channel(), local.queue()
    local.set_policy(queue, {"max-length": 3}, priority=5)
    local.set_policy(queue, {"max-length": 1, "max-length-bytes": 1}, priority=4)
    publish(ch, queue, *numbered(5))
    assert depth(ch, queue) == 3


@pytest.mark.parametrize("argument, policy, operator", [(2, 3, 4), (4, 2, 3), (3, 4, 2)])
def test_lowest_limit_wins(local, argument, policy, operator):
    ch, queue = local.channel(), local.queue({"x-max-length": argument})
    local.set_policy(queue, {"max-length": policy})
    local.set_policy(queue, {"max-length": operator}, operator=True)
    publish(ch, queue, *numbered(5))
    assert depth(ch, queue) == 2


def test_argument_beats_policy_for_dead_letters_and_overflow(local):
    ch, by_argument, by_policy = local.channel(), local.queue(), local.queue()
    queue = local.queue(dead_letter_to(by_argument) | {"x-overflow": "drop-head"})
    local.set_policy(queue, {"max-length": 1, "overflow": "reject-publish", "dead-letter-exchange": "",
                             "dead-letter-routing-key": by_policy})
    publish(ch, queue, "a", "b")
    assert (get(ch, by_argument).body, depth(ch, by_policy)) == ("a", 0)


def test_operator_policy_adds_to_a_policy(site, ch):
    queue = site.queue()
    site.set_policy(queue, {"overflow": "reject-publish"})
    site.set_policy(queue, {"max-length-bytes": 2}, operator=True)
    publish(ch, queue, "a", "b")
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, queue, "c")


def test_policy_sets_the_delivery_limit(local):
    ch, graveyard = local.channel(), local.queue()
    queue = local.queue(QUORUM | dead_letter_to(graveyard))
    local.set_policy(queue, {"delivery-limit": 1})
    publish(ch, queue, "poison")
    for _ in range(2):
        ch.basic_nack(get(ch, queue).tag)
    assert deaths(get(ch, graveyard)) == [(queue, "delivery_limit", 1)]
