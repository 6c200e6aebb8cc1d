"""Full, failing and damaged disks, under real nodes."""

import contextlib
import resource
import subprocess
from pathlib import Path

import pika
import pytest
from support.bulk import MB, consume_in_order, padded, pour
from support.client import (PERSISTENT, TRANSIENT, Consumer, Pipeline, bodies, declare, depth, drain, exists, fill, get,
                            publish)
from support.mirrors import Mirrored, expect_copies, mirror_everything, wait_for_copies
from support.nodes import start_all
from support.waiting import eventually, wait_until

INTERNAL_ERROR = 541


class SmallDisk:
    """Puts a node's data on a 128 MiB file system, in a mount namespace that lasts while `holder` does."""

    def __init__(self, node, holder):
        node.wrapper = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.node, self._ballast = node, Path(f"/proc/{holder.pid}/root{node.data_dir}/ballast")

    def fill(self):
        with pytest.raises(OSError, match="No space left"), self._ballast.open("ab", buffering=0) as ballast:
            for _ in range(200):
                ballast.write(bytes(1 << 20))

    def free(self):
        self._ballast.unlink()


@pytest.fixture
def small_disk(lab):
    node = lab.node({"disk_free_limit.absolute": "1MB"}, start=False)
    node.data_dir.mkdir()
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c",
                           'mount -t tmpfs -o size=128m tmpfs "$0" && echo mounted && exec cat', node.data_dir],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs in a private namespace")
        disk = SmallDisk(node, holder)
        node.start()
        yield disk


@contextlib.contextmanager
def failing_writes(node):
    """Every write to a file fails, although there is space."""
    before = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, before)


def alarms(node):
    return [alarm["resource"] for alarm in node.ctl_json("cluster_status")["alarms"]]


def accepted(channel, queue, body, **options):
    try:
        publish(channel, queue, body, **options)
    except pika.exceptions.NackError:
        return False
    return True


def refusal_of_a_declare(channel):
    """Declares queues until the tables have no room left."""
    with pytest.raises((pika.exceptions.ChannelClosedByBroker, pika.exceptions.ConnectionClosedByBroker)) as closed:
        for _ in range(2000):
            declare(channel)
    return closed.value


def test_full_disk_stops_publishers_but_not_consumers(small_disk, connect):
    node = small_disk.node
    ch, pipeline, blocked = connect(node), Pipeline(connect(node)), []
    early, late = declare(ch), declare(ch)
    pour(ch, early, 200)
    pipeline.channel.connection.add_on_connection_blocked_callback(lambda *_: blocked.append(True))
    small_disk.fill()
    for body in padded(300):
        pipeline.publish(late, body)
        pipeline.pump_until(lambda: blocked or not pipeline.unconfirmed, "a confirm or connection.blocked")
        if blocked or pipeline.nacked:
            break
    assert blocked or pipeline.nacked
    consume_in_order(connect(node), early, 200)

    small_disk.free()
    pipeline.settle()
    wait_until(lambda: accepted(ch, late, "after"), "a confirm")
    node.kill()
    node.start()
    assert {*pipeline.acked, "after"} <= set(bodies(drain(connect(node), late)))


def test_full_disk_refuses_definitions_until_there_is_space(small_disk, connect):
    node = small_disk.node
    kept = declare(connect(node))
    small_disk.fill()
    refusal = refusal_of_a_declare(connect(node))
    assert refusal.reply_code == INTERNAL_ERROR and "disk" in refusal.reply_text, refusal
    assert exists(connect(node), kept)
    small_disk.free()
    eventually(lambda: node.try_ctl("add_vhost", "later").returncode, 0)
    added = declare(connect(node))
    node.kill()
    node.start()
    assert exists(connect(node), kept) and exists(connect(node), added)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_node_starts_on_a_full_disk_and_draining_it_makes_room(small_disk, connect, end):
    node = small_disk.node
    queue = declare(connect(node))
    pour(connect(node), queue, 700)
    getattr(node, end)()
    small_disk.fill()
    node.start()
    assert alarms(node) == ["disk"]
    consume_in_order(connect(node), queue, 700)
    eventually(lambda: alarms(node), [])
    wait_until(lambda: accepted(connect(node), queue, "after"), "a confirm")


def test_full_disk_of_a_slave_blocks_publishers_everywhere(lab, small_disk, connect):
    slave, (master, other) = small_disk.node, lab.cluster(2)
    slave.join(master)
    mirror_everything(master)
    ch = connect(master)
    queue, pipeline = declare(ch), Pipeline(ch)
    wait_for_copies([master, other, slave], queue, 3)
    pour(ch, queue, 100)
    small_disk.fill()
    eventually(lambda: alarms(master), ["disk"])
    pipeline.publish(queue, "waits")
    consume_in_order(consumer := connect(other), queue, 100)
    consumer.close()
    assert exists(connect(other), declare(connect(other)))
    assert pipeline.unconfirmed

    small_disk.free()
    pipeline.settle()
    wait_for_copies([master, other, slave], queue, 3)
    assert bodies(drain(connect(slave), queue)) == pipeline.acked == ["waits"]


def test_failing_disk_nacks_what_it_cannot_keep(node, connect):
    ch = connect(node)
    queue, passing = declare(ch), declare(ch)
    pour(ch, queue, 200)
    with failing_writes(node):
        assert not accepted(ch, passing, "persistent")
        assert accepted(ch, passing, "transient", delivery_mode=TRANSIENT)
        assert "transient" in bodies(drain(ch, passing))
        consume_in_order(consumer := connect(node), queue, 200)
        consumer.close()
    wait_until(lambda: accepted(ch, queue, "after"), "a confirm")
    node.kill()
    node.start()
    assert set(bodies(drain(connect(node), queue))) == {"after"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", [TRANSIENT, PERSISTENT])
def test_failing_disk_does_not_fill_memory_with_nacked_messages(node, connect, mode):
    queue, pipeline = declare(ch := connect(node)), Pipeline(ch)
    with failing_writes(node):
        for _ in range(10):
            pipeline.publish(queue, *padded(100), delivery_mode=mode)
            pipeline.settle()
        assert len(pipeline.nacked) > 800 and node.resident_bytes() < 64 * MB


def test_failing_disk_of_a_slave_costs_its_publishers_nothing(trio, connect):
    mirror_everything(trio[0])
    queue = Mirrored(trio, ch := connect(trio[0]))
    with failing_writes(queue.oldest):
        fill(ch, queue.name, padded(100))
        expect_copies(queue.name, queue.master, queue.youngest)
    wait_for_copies(trio, queue.name, 3)
    queue.master.kill()
    wait_for_copies([queue.oldest, queue.youngest], queue.name, 2)
    consume_in_order(connect(queue.oldest), queue.name, 100)


@pytest.mark.parametrize("mode", [TRANSIENT, PERSISTENT])
def test_failing_disk_of_a_master_hands_over_and_costs_its_publishers_nothing(lab, connect, mode):
    trio = lab.cluster(3, {"store.cache_size": "2MB"})
    mirror_everything(trio[0])
    queue = Mirrored(trio, ch := connect(trio[0]))
    with failing_writes(queue.master):
        pour(ch, queue.name, 100, delivery_mode=mode)
        expect_copies(queue.name, queue.oldest, queue.youngest)
    wait_for_copies(trio, queue.name, 3)
    consume_in_order(ch, queue.name, 100)
    assert depth(ch, queue.name) == 0


def test_failing_disks_of_all_copies_nack_until_they_work_again(trio, connect):
    mirror_everything(trio[0])
    queue = Mirrored(trio, ch := connect(trio[0]))
    publish(ch, queue.name, "before")
    with failing_writes(queue.master), failing_writes(queue.oldest), failing_writes(queue.youngest):
        assert not accepted(ch, queue.name, "during")
    wait_until(lambda: accepted(ch, queue.name, "after"), "a confirm")
    wait_for_copies(trio, queue.name, 3)
    first, *nacked, last = bodies(drain(ch, queue.name))
    assert (first, last) == ("before", "after") and "before" not in nacked


def damage(node, body):
    """Changes one byte of a stored message."""
    [segment] = [path for path in node.data_dir.rglob("*.segment") if body.encode() in path.read_bytes()]
    with segment.open("r+b") as file:
        file.seek(file.read().index(body.encode()))
        file.write(b"!")
    return segment


SENT = [f"message {n:03}" for n in range(100)]


def test_damage_to_an_unmirrored_queue_is_reported_and_costs_only_what_it_hit(node, connect):
    ch = connect(node)
    queue, other = declare(ch), declare(ch)
    fill(ch, queue, SENT)
    publish(ch, other, "untouched")
    node.stop()
    segment = damage(node, SENT[40])
    node.start()
    ch = connect(node)
    assert bodies(drain(ch, queue)) == SENT[:40] + SENT[41:]
    assert get(ch, other).body == "untouched"
    assert f"{segment} is damaged" in node.log()
    assert f"queue '{queue}' in vhost '/' on this node has lost messages" in node.log()


def test_damage_to_a_mirrored_queue_is_repaired_from_a_slave(trio, connect):
    mirror_everything(trio[0])
    ch = connect(trio[0])
    queue = Mirrored(trio, ch)
    fill(ch, queue.name, SENT)
    publish(ch, queue.name, "last")  # Damage to the last frame would pass for a torn write.
    for node in trio:
        node.pause()
    for node in trio:
        node.kill()
    damage(queue.master, SENT[40])
    damage(queue.oldest, SENT[40])
    start_all(trio)
    wait_for_copies(trio, queue.name, 3)
    ch = connect(queue.youngest)
    assert bodies(Consumer(ch, queue.name).take(101)) == [*SENT, "last"]
    assert any("is damaged" in node.log() for node in trio)
    wait_for_copies(trio, queue.name, 3)
    assert depth(ch, queue.name) == 0
