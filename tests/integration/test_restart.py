"""What one node has after a clean stop, and after kill -9."""

import random
import time

import pytest
from support.client import (NOT_FOUND, TRANSIENT, Consumer, Pipeline, bodies, dead_letter_to, deaths, declare,
                            declare_exchange, depth, drain, exists, fill, get, numbered, publish, refused)


@pytest.fixture(params=["stop", "kill"])
def restart(node, request):
    def stop_and_start(down_s=0):
        getattr(node, request.param)()
        time.sleep(down_s)
        node.start()

    return stop_and_start


def test_only_durable_things_return(node, connect, restart):
    ch = connect(node)
    exchange, passing_exchange = declare_exchange(ch, "topic"), declare_exchange(ch, durable=False)
    queue, passing, exclusive = declare(ch), declare(ch, durable=False), declare(ch, exclusive=True)
    deleted = declare(ch)
    ch.queue_bind(queue, exchange, "a.#")
    publish(ch, deleted, "a")
    ch.queue_delete(deleted)
    publish(ch, queue, "transient", delivery_mode=TRANSIENT)
    publish(ch, queue, "persistent", message_id="m", headers={"k": [1, "v"]})
    restart()
    ch = connect(node)
    assert [exists(ch, name) for name in (passing, exclusive, deleted)] == [False] * 3
    with refused(ch, NOT_FOUND) as spare:
        spare.exchange_declare(passing_exchange, passive=True)
    publish(ch, "a.b", "routed", exchange=exchange)
    old, new = drain(ch, queue)
    assert (old.body, old.properties.message_id, old.headers) == ("persistent", "m", {"k": [1, "v"]})
    assert (new.body, new.redelivered) == ("routed", False)


def test_settled_messages_stay_gone_and_held_ones_return(node, connect, restart):
    ch = connect(node)
    queue, purged = declare(ch), declare(ch)
    publish(ch, purged, "a")
    ch.queue_purge(purged)
    publish(ch, queue, *numbered(5))
    held = [get(ch, queue) for _ in range(4)]
    ch.basic_ack(held[0].tag)
    ch.basic_reject(held[2].tag, requeue=False)
    publish(ch, queue, "5")  # Its confirm follows the sync of the settlements.
    restart()
    ch = connect(node)
    messages = drain(ch, queue)
    assert (bodies(messages), depth(ch, purged)) == (["1", "3", "4", "5"], 0)
    assert messages[0].redelivered and messages[1].redelivered


def test_features_still_apply(node, connect, restart):
    ch = connect(node)
    graveyard = declare(ch)
    expiring, ranked, short = declare(ch, dead_letter_to(graveyard)), declare(ch, {"x-max-priority": 5}), declare(ch)
    node.set_policy("short", f"^{short}$", {"max-length-bytes": 2})
    publish(ch, short, "a", "b")
    for priority in (1, 5, 3):
        publish(ch, ranked, str(priority), priority=priority)
    publish(ch, expiring, "brief", expiration="300")
    publish(ch, expiring, "lasting", expiration="3600000")
    restart(down_s=0.3)
    ch = connect(node)
    assert bodies(drain(ch, expiring)) == ["lasting"]
    assert deaths(get(ch, graveyard)) == [(expiring, "expired", 1)]
    publish(ch, short, "c")
    assert (bodies(drain(ch, ranked)), bodies(drain(ch, short))) == (["5", "3", "1"], ["b", "c"])


def test_fanned_out_message_is_settled_for_each_queue(node, connect, restart):
    ch = connect(node)
    queues = [declare(ch) for _ in range(3)]
    for queue in queues:
        ch.queue_bind(queue, "amq.fanout")
    publish(ch, "", "shared", exchange="amq.fanout")
    drain(ch, queues[0])
    ch.queue_delete(queues[1])
    publish(ch, "", "later", exchange="amq.fanout")
    restart()
    ch = connect(node)
    assert [bodies(drain(ch, queue)) for queue in queues[::2]] == [["later"], ["shared", "later"]]


def test_committed_transaction_survives_a_kill(node, connect):
    tx = connect(node, confirm=False)
    queue = declare(tx)
    publish(tx, queue, "taken")
    taken = get(tx, queue)
    tx.tx_select()
    tx.basic_ack(taken.tag)
    publish(tx, queue, "committed")
    tx.tx_commit()
    publish(tx, queue, "uncommitted")
    node.kill()
    node.start()
    found = [(message.body, message.redelivered) for message in drain(connect(node), queue)]
    # commit-ok vouches for the publishes. An ack may not have reached the disk, and its message is then flagged.
    assert found in ([("committed", True)], [("taken", True), ("committed", True)])


def test_repeated_kills_in_mid_stream_lose_nothing_confirmed(node, connect):
    rng, confirmed = random.Random(3), []
    queue = declare(connect(node))
    for turn in range(4):
        pipeline = Pipeline(connect(node))
        for _ in range(2):
            pipeline.settle()
            start = 1000 * turn + len(pipeline.acked)
            pipeline.publish(queue, *(n + " " * rng.randrange(4000) for n in numbered(300, start)))
        node.kill()
        confirmed += pipeline.acked
        node.start()
    ch = connect(node)
    count = depth(ch, queue)
    found = bodies(Consumer(ch, queue).take(count))
    assert len(confirmed) >= 1200 and set(confirmed) <= set(found)
    assert found == sorted(set(found), key=int)


def test_large_backlog_returns_in_order(node, connect, restart):
    ch = connect(node)
    queue, sent = declare(ch), [n.ljust(50_000, "x") for n in numbered(600)]
    fill(ch, queue, sent)
    restart()
    assert bodies(Consumer(connect(node), queue, auto_ack=True).take(len(sent))) == sent
