"""What the clients of surviving nodes see when a mirrored queue loses a node."""

import pika
import pytest
from support.client import (ACCESS_REFUSED, QUORUM, TRANSIENT, Consumer, Pipeline, bodies, consumer_count,
                            dead_letter_to, deaths, depth, drain, exists, get, numbered, publish, refused)
from support.mirrors import Mirrored, expect_copies, mirror_everything, wait_for_copies
from support.nodes import ROOT, run
from support.waiting import QUIET_S, eventually


@pytest.fixture
def mirrored(trio, connect):
    """mirrored(arguments) declares a queue on all three nodes, with its master on the first."""
    mirror_everything(trio[0])
    channel = connect(trio[0])
    return lambda arguments=None, **options: Mirrored(trio, channel, arguments, **options)


def consume(consumer, count):
    """Takes and acks `count` messages."""
    taken = []
    for _ in range(count):
        taken += consumer.take(1)
        consumer.channel.basic_ack(taken[-1].tag)
    return bodies(taken)


@pytest.mark.parametrize("victim, fault", [("master", "kill"), ("master", "stop"), ("master", "pause"),
                                           ("oldest", "kill"), ("oldest", "pause")])
def test_stream_carries_on_without_loss_repeat_or_disorder(mirrored, connect, victim, fault):
    queue, sent = mirrored(), numbered(900)
    pipeline = Pipeline(connect(queue.youngest))
    consumer = Consumer(connect(queue.oldest if victim == "master" else queue.master), queue.name, prefetch=50)
    pipeline.publish(queue.name, *sent[:300])
    received = consume(consumer, 100)
    pipeline.publish(queue.name, *sent[300:600], delivery_mode=TRANSIENT)
    getattr(getattr(queue, victim), fault)()
    pipeline.publish(queue.name, *sent[600:])
    pipeline.settle()
    received += consume(consumer, 800)
    assert (pipeline.nacked, consumer.cancelled) == ([], False)
    assert received == sent
    consumer.take_only(0)


def test_deliveries_held_across_a_failover_can_be_settled(mirrored, connect):
    queue = mirrored()
    ch = connect(queue.youngest)
    publish(ch, queue.name, "got", "acked", "requeued", "ready")
    got = get(ch, queue.name)
    consumer = Consumer(ch, queue.name, prefetch=2)
    acked, requeued = consumer.take(2)
    queue.master.kill()
    expect_copies(queue.name, queue.oldest, queue.youngest)
    consumer.take_only(0)
    assert (depth(ch, queue.name), consumer_count(ch, queue.name)) == (1, 1)
    consumer.cancel()
    ch.basic_ack(got.tag)
    ch.basic_ack(acked.tag)
    ch.basic_nack(requeued.tag)
    assert bodies(drain(ch, queue.name)) == ["requeued", "ready"]


@pytest.mark.parametrize("victim", ["master", "oldest"])
def test_deliveries_of_a_lost_node_return_flagged(mirrored, connect, victim):
    queue = mirrored()
    ch, doomed = connect(queue.youngest), getattr(queue, victim)
    publish(ch, queue.name, "a", "b")
    Consumer(connect(doomed), queue.name).take(2)
    doomed.kill()
    assert [(m.body, m.redelivered) for m in Consumer(ch, queue.name).take(2)] == [("a", True), ("b", True)]


def test_consumer_can_ask_to_be_cancelled(mirrored, connect):
    queue = mirrored()
    consumer = Consumer(connect(queue.youngest), queue.name, arguments={"x-cancel-on-ha-failover": True})
    queue.master.kill()
    consumer.wait_cancelled()
    assert consumer_count(consumer.channel, queue.name) == 0


def test_paused_master_returns_as_a_slave(mirrored, connect):
    queue = mirrored()
    ch, stale = connect(queue.youngest), Pipeline(connect(queue.master))
    publish(ch, queue.name, "before")
    queue.master.pause()
    stale.publish(queue.name, "to the old master")
    publish(ch, queue.name, "during")
    queue.master.resume()
    expect_copies(queue.name, queue.oldest, queue.youngest, queue.master)
    try:
        stale.settle()
    except pika.exceptions.AMQPConnectionError:
        pass  # A node that was declared down closes its connections.
    found = bodies(drain(ch, queue.name))
    assert found[:2] == ["before", "during"] and set(stale.acked) <= set(found[2:]) <= {"to the old master"}


def test_master_without_a_majority_confirms_nothing(mirrored, connect):
    queue = mirrored()
    pipeline = Pipeline(connect(queue.master))
    for slave in (queue.oldest, queue.youngest):
        slave.kill()
    pipeline.publish(queue.name, "alone")
    pipeline.channel.connection.sleep(10 * QUIET_S)
    assert pipeline.acked == []


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_rolling_restart_keeps_transient_messages(trio, mirrored, connect, fault):
    queue = mirrored().name
    for turn, node in enumerate(trio):
        ch = connect(trio[turn - 1])
        publish(ch, queue, f"{turn} before", delivery_mode=TRANSIENT)
        getattr(node, fault)()
        node.start()
        publish(ch, queue, f"{turn} after")
        wait_for_copies(trio, queue, 3)
    assert bodies(drain(connect(trio[0]), queue)) == [f"{n} {when}" for n in range(3) for when in ("before", "after")]


def test_features_hold_on_the_new_master(trio, mirrored, connect):
    graveyard = mirrored().name
    ranked = mirrored({"x-max-priority": 5}).name
    short = mirrored({"x-max-length": 2}).name
    expiring = mirrored(dead_letter_to(graveyard)).name
    ch = connect(trio[1])
    for priority in (1, 5, 3):
        publish(ch, ranked, str(priority), priority=priority)
    publish(ch, short, "a", "b", "c")
    publish(ch, expiring, "brief", expiration="500")
    trio[0].kill()
    publish(ch, short, "d")
    assert (bodies(drain(ch, ranked)), bodies(drain(ch, short))) == (["5", "3", "1"], ["c", "d"])
    assert deaths(get(ch, graveyard)) == [(expiring, "expired", 1)]


def test_delivery_count_survives(mirrored, connect):
    queue = mirrored(QUORUM)
    ch = connect(queue.youngest)
    publish(ch, queue.name, "a")
    for _ in range(2):
        ch.basic_nack(get(ch, queue.name).tag)
    publish(ch, queue.name, "b")
    queue.master.kill()
    assert get(ch, queue.name).headers["x-delivery-count"] >= 2


def test_consumer_roles_survive(trio, mirrored, connect):
    single, exclusive = mirrored({"x-single-active-consumer": True}).name, mirrored().name
    auto_deleted, abandoned = mirrored(auto_delete=True).name, mirrored(auto_delete=True).name
    ch = connect(trio[1])
    active, waiting = Consumer(connect(trio[2]), single), Consumer(ch, single)
    Consumer(connect(trio[2]), exclusive, exclusive=True)
    last = Consumer(connect(trio[2]), auto_deleted)
    Consumer(connect(trio[0]), abandoned)
    trio[0].kill()
    publish(ch, single, "a", "b")
    assert bodies(active.take(2)) == ["a", "b"]
    waiting.take_only(0)
    with refused(ch, ACCESS_REFUSED, "in exclusive use") as spare:
        Consumer(spare, exclusive)
    eventually(lambda: exists(ch, abandoned), False)
    assert exists(ch, auto_deleted)
    last.cancel()
    eventually(lambda: exists(ch, auto_deleted), False)


def test_dead_letters_in_flight_are_not_lost(trio, mirrored, connect):
    graveyard = Mirrored(trio, connect(trio[2])).name
    queue = mirrored({"x-max-length": 0} | dead_letter_to(graveyard))
    pipeline = Pipeline(connect(trio[1]))
    pipeline.publish(queue.name, *numbered(500))
    queue.master.kill()
    pipeline.settle()
    assert pipeline.nacked == []
    consumer = Consumer(connect(trio[1]), graveyard)
    eventually(lambda: set(bodies(consumer.pending)), set(numbered(500)), consumer.channel.connection.sleep)


def test_commit_spans_a_failover(mirrored, connect):
    queue = mirrored()
    tx = connect(queue.youngest, confirm=False)
    publish(tx, queue.name, "request")
    request = get(tx, queue.name)
    tx.tx_select()
    tx.basic_ack(request.tag)
    publish(tx, queue.name, "result")
    queue.master.kill()
    tx.tx_commit()
    tx.close()
    assert bodies(drain(connect(queue.oldest), queue.name)) == ["result"]


def test_bench_failover_prints_figures_for_each_scenario(lab):
    done = run(ROOT / "scripts/bench-failover", "--scale", 0.001, "--dir", lab.dir)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {line.split()[0] for line in done.stdout.splitlines()[1:]} == {"killed", "silent", "queues", "full-load"}
