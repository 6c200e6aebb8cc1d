"""The x-consistent-hash exchange. Against RabbitMQ, enable rabbitmq_consistent_hash_exchange."""

import pytest
from support.client import (PRECONDITION_FAILED, QUORUM, Pipeline, bodies, declare, declare_exchange, depth, drain,
                            numbered, publish, refused)
from support.manual import run_example
from support.mirrors import wait_for_copies
from support.nodes import start_all
from support.waiting import eventually

HASH = "x-consistent-hash"
KEYS = numbered(200)


def bind_all(channel, exchange, queues, weight="1"):
    for queue in queues:
        channel.queue_bind(queue, exchange, weight)


def homes(channel, exchange, queues, keys=KEYS, message=lambda key: {"key": key}):
    """Publishes a message for each key, and returns the one queue that each reached."""
    pipeline = Pipeline(channel)
    for key in keys:
        options = message(key)
        pipeline.publish(options.pop("key", ""), key, exchange=exchange, **options)
    pipeline.settle()
    eventually(lambda: sum(depth(channel, queue) for queue in queues), len(keys))
    return {key: queue for queue in queues for key in bodies(drain(channel, queue))}


def test_each_key_stays_in_one_queue_and_in_order(site, ch):
    exchange, queues = declare_exchange(ch, HASH), [site.queue() for _ in range(3)]
    bind_all(ch, exchange, queues)
    pipeline = Pipeline(ch)
    for turn in range(3):
        for key in numbered(40):
            pipeline.publish(key, f"{key} {turn}", exchange=exchange)
    pipeline.settle()
    seen = {}
    for queue in queues:
        for key, turn in map(str.split, bodies(drain(ch, queue))):
            seen.setdefault(key, []).append((queue, turn))
    assert len(seen) == 40 and {arrivals[0][0] for arrivals in seen.values()} == set(queues)
    for arrivals in seen.values():
        assert arrivals == [(arrivals[0][0], turn) for turn in "012"]


def test_shares_follow_the_weights(local):
    ch = local.channel()
    exchange, light, heavy = declare_exchange(ch, HASH), local.queue(), local.queue()
    ch.queue_bind(light, exchange, "+1")
    ch.queue_bind(heavy, exchange, "03")
    assert 170 < list(homes(ch, exchange, [light, heavy], numbered(1000)).values()).count(light) < 330


@pytest.mark.parametrize("arguments, properties", [
    ({"hash-header": "customer"}, lambda key: {"headers": {"other": 1, "customer": key}}),
    ({"hash-header": "customer"}, lambda key: {"headers": {"customer": int(key)}}),
    ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
    ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
    ({"hash-property": "timestamp"}, lambda key: {"timestamp": int(key)}),
], ids=["text", "integer", "message_id", "correlation_id", "timestamp"])
def test_header_or_property_replaces_the_routing_key(local, arguments, properties):
    ch, keys = local.channel(), numbered(50)
    exchange, queues = declare_exchange(ch, HASH, arguments), [local.queue() for _ in range(3)]
    bind_all(ch, exchange, queues)
    first = homes(ch, exchange, queues, keys, properties)
    assert set(first.values()) == set(queues)
    assert homes(ch, exchange, queues, keys, lambda key: properties(key) | {"key": f"other {key}"}) == first
    assert len(set(homes(ch, exchange, queues, keys).values())) == 1  # Without it, all go to one queue.


def test_copy_keys_make_no_copies(local):
    ch = local.channel()
    exchange, queues = declare_exchange(ch, HASH), [local.queue() for _ in range(3)]
    bind_all(ch, exchange, queues)
    assert homes(ch, exchange, queues, numbered(20), lambda key: {"key": key, "headers": {"CC": numbered(9)}}) == \
        homes(ch, exchange, queues, numbered(20))


def test_without_bindings_the_alternate_exchange_is_used(local):
    ch, queue = local.channel(), local.queue()
    alternate = declare_exchange(ch, "fanout")
    ch.queue_bind(queue, alternate)
    publish(ch, "key", "a", exchange=declare_exchange(ch, HASH, {"alternate-exchange": alternate}))
    assert bodies(drain(ch, queue)) == ["a"]


def test_exchange_can_be_a_destination(local):
    ch, queues = local.channel(), [local.queue(), local.queue()]
    exchange, inner = declare_exchange(ch, HASH), declare_exchange(ch, "fanout")
    ch.exchange_bind(inner, exchange, "1")
    ch.queue_bind(queues[0], inner)
    ch.queue_bind(queues[1], exchange, "1")
    assert set(homes(ch, exchange, queues, numbered(50)).values()) == set(queues)


def test_bad_weights_and_arguments_are_refused(local):
    ch, queue = local.channel(), local.queue()
    exchange = declare_exchange(ch, HASH)
    for weight in "", "one", "1.5", " 1", "-":
        with refused(ch, PRECONDITION_FAILED, "The binding key must be an integer") as spare:
            spare.queue_bind(queue, exchange, weight)
    for weight in "0", "-1":
        with refused(ch, PRECONDITION_FAILED, "The binding key must be greater than 0") as spare:
            spare.queue_bind(queue, exchange, weight)
    with refused(ch, PRECONDITION_FAILED, "Unsupported property: app_id") as spare:
        declare_exchange(spare, HASH, {"hash-property": "app_id"})
    with refused(ch, PRECONDITION_FAILED, "hash-header and hash-property are mutually exclusive") as spare:
        declare_exchange(spare, HASH, {"hash-property": "message_id", "hash-header": "a"})


def test_new_queue_takes_only_its_share_and_gives_it_back(local):
    ch = local.channel()
    exchange, queues = declare_exchange(ch, HASH), [local.queue() for _ in range(4)]
    bind_all(ch, exchange, queues[:3])
    before = homes(ch, exchange, queues)
    bind_all(ch, exchange, queues[3:])
    moved = [queue for key, queue in homes(ch, exchange, queues).items() if queue != before[key]]
    assert set(moved) == {queues[3]} and 20 < len(moved) < 85
    ch.queue_unbind(queues[3], exchange, "1")
    assert homes(ch, exchange, queues) == before


@pytest.mark.differs("RabbitMQ moves the keys of other queues too")
def test_removing_any_queue_moves_only_its_keys(local):
    ch = local.channel()
    exchange, queues = declare_exchange(ch, HASH), [local.queue() for _ in range(4)]
    bind_all(ch, exchange, queues, "1" + "0" * 200)
    before = homes(ch, exchange, queues)
    ch.queue_delete(queues[0])
    after = homes(ch, exchange, queues[1:])
    assert {queue for key, queue in before.items() if queue != after[key]} == {queues[0]}


def test_mapping_is_the_same_on_every_node_after_a_kill_and_a_restart(trio, connect):
    ch = connect(trio[0])
    exchange, queues = declare_exchange(ch, HASH), [declare(ch, QUORUM) for _ in range(3)]
    bind_all(ch, exchange, queues)
    for queue in queues:
        wait_for_copies(trio, queue, 3)
    keys = numbered(50)
    expected = homes(ch, exchange, queues, keys)
    trio[0].kill()
    assert homes(connect(trio[1]), exchange, queues, keys) == expected
    for node in trio[1:]:
        node.stop()
    start_all(trio)
    for node in trio:
        assert homes(connect(node), exchange, queues, keys) == expected


def test_example_in_the_manual(local):
    run_example("ordering-by-key.md", local.channel())
