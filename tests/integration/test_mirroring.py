"""Placement of mirrors, catch-up and promotion."""

import pika
import pytest
from support.client import (QUORUM, TRANSIENT, Consumer, bodies, declare, depth, drain, exists, fill, get, numbered,
                            publish)
from support.mirrors import Mirrored, copies, expect_copies, mirror_everything, on_nodes, queue_row, wait_for_copies
from support.nodes import start_all
from support.waiting import eventually


def test_policy_changes_move_the_copies(trio, connect):
    first, second, third = trio
    ch = connect(first)
    queue = declare(ch)
    publish(ch, queue, "a", "b")
    assert copies(second, queue) == [first.name]
    mirror_everything(first, {"ha-mode": "exactly", "ha-params": 2})
    assert wait_for_copies(trio, queue, 2)[0] is first
    mirror_everything(first, {"ha-mode": "all"})
    assert wait_for_copies(trio, queue, 3)[0] is first
    mirror_everything(first, on_nodes(first, third))
    expect_copies(queue, first, third)
    mirror_everything(first, on_nodes(second))
    expect_copies(queue, second)
    mirror_everything(first, {"ha-mode": "exactly", "ha-params": 5})
    wait_for_copies(trio, queue, 3)
    first.ctl("clear_policy", "ha")
    expect_copies(queue, second)
    assert bodies(drain(ch, queue)) == ["a", "b"]


def test_oldest_slave_takes_over_and_the_master_returns_youngest(trio, connect):
    first, second, third = trio
    queue = declare(connect(first))
    mirror_everything(first, on_nodes(first, third))
    expect_copies(queue, first, third)
    mirror_everything(first)
    expect_copies(queue, first, third, second)
    ch = connect(second)
    publish(ch, queue, "before")
    first.kill()
    publish(ch, queue, "during")
    expect_copies(queue, third, second)
    first.start()
    expect_copies(queue, third, second, first)
    assert bodies(drain(connect(first), queue)) == ["before", "during"]


def test_new_slave_catches_up_with_ready_and_held_messages(trio, connect):
    first, second, third = trio
    ch, sent = connect(first), [n.ljust(2000) for n in numbered(2000)]
    queue = declare(ch)
    fill(ch, queue, sent[:1000])
    fill(ch, queue, sent[1000:], delivery_mode=TRANSIENT)
    ch.basic_ack(get(ch, queue).tag)
    get(ch, queue)
    mirror_everything(first, on_nodes(first, second))
    expect_copies(queue, first, second)
    first.kill()
    messages = Consumer(connect(third), queue).take(1999)
    assert bodies(messages) == sent[1:] and messages[0].redelivered


def test_returning_slave_drops_what_was_settled_and_fetches_what_it_missed(trio, connect):
    master, slave, other = trio
    mirror_everything(master, on_nodes(master, slave))
    ch = connect(master)
    queue, deleted = declare(ch), declare(ch)
    expect_copies(queue, master, slave)
    fill(ch, queue, numbered(100))
    publish(ch, deleted, "of the namesake")
    slave.kill()
    for _ in range(40):
        get(ch, queue, auto_ack=True)
    fill(ch, queue, numbered(100, start=100))
    ch.queue_delete(deleted)
    declare(ch, name=deleted)
    slave.start()
    for name in (queue, deleted):
        expect_copies(name, master, slave)
    master.kill()
    ch = connect(other)
    assert (bodies(drain(ch, queue)), depth(ch, deleted)) == (numbered(160, start=40), 0)


def test_lost_slave_is_replaced(trio, connect):
    mirror_everything(trio[0], {"ha-mode": "exactly", "ha-params": 2})
    ch = connect(trio[0])
    queue = declare(ch)
    publish(ch, queue, "a")
    master, slave = wait_for_copies(trio, queue, 2)
    [spare] = set(trio) - {master, slave}
    slave.kill()
    expect_copies(queue, master, spare)


def test_joining_node_becomes_a_slave(lab, connect):
    first, second = lab.node(), lab.node()
    mirror_everything(first)
    ch = connect(first)
    queue = declare(ch)
    publish(ch, queue, "a")
    second.join(first)
    expect_copies(queue, first, second)
    first.stop()
    assert bodies(drain(connect(second), queue)) == ["a"]


def test_stale_copy_is_not_promoted(trio, connect):
    master, slave, other = trio
    mirror_everything(master, on_nodes(master, slave))
    ch = connect(master)
    queue = declare(ch)
    expect_copies(queue, master, slave)
    publish(ch, queue, "on both")
    slave.kill()
    publish(ch, queue, "on the master only")
    master.kill()
    slave.start()
    ch = connect(other)
    declare(ch)  # There is a majority again, which could promote.
    assert queue_row(other, queue)["pid"] != slave.name
    master.start()
    expect_copies(queue, master, slave)
    assert bodies(drain(ch, queue)) == ["on both", "on the master only"]


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_whole_cluster_restarts_in_another_order(trio, connect, how):
    mirror_everything(trio[0])
    ch = connect(trio[0])
    queue, passing = Mirrored(trio, ch).name, declare(ch, durable=False)
    fill(ch, queue, numbered(200))
    for node in trio:
        getattr(node, how)()
    start_all(trio[1:] + trio[:1])
    wait_for_copies(trio, queue, 3)
    ch = connect(trio[1])
    assert bodies(drain(ch, queue)) == numbered(200)
    eventually(lambda: exists(ch, passing), False)


def test_quorum_queue_is_mirrored_without_a_policy(trio, connect):
    queue = Mirrored(trio, connect(trio[0]), QUORUM)
    ch = connect(queue.youngest)
    publish(ch, queue.name, "before")
    queue.master.kill()
    publish(ch, queue.name, "after")
    assert bodies(drain(ch, queue.name)) == ["before", "after"]


def test_unmirrored_queue_waits_for_its_node(trio, connect):
    home, ch = trio[2], connect(trio[0])
    owner = connect(home)
    queue, exclusive = declare(owner), declare(owner, exclusive=True)
    owner.queue_bind(queue, "amq.direct", "key")
    publish(ch, queue, "stored")
    consumer = Consumer(connect(trio[1]), queue)
    consumer.take(1)
    home.kill()
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, "key", "refused", exchange="amq.direct")
    consumer.wait_cancelled()
    eventually(lambda: exists(ch, exclusive), False)
    home.start()
    eventually(lambda: exists(ch, queue), True)
    publish(ch, "key", "routed", exchange="amq.direct")
    assert bodies(drain(ch, queue)) == ["routed"]  # A cancelled consumer's channel still holds what it was given.
    consumer.channel.close()
    stored = get(ch, queue)
    assert (stored.body, stored.redelivered) == ("stored", True)
