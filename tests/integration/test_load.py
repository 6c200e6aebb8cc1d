"""Memory and disk stay bounded under backlogs, slow parties and a full disk."""

import subprocess
from pathlib import Path

import pytest
from support.client import (PERSISTENT, TRANSIENT, Consumer, Pipeline, bodies, declare, depth, drain, fill, get,
                            numbered, publish)
from support.waiting import eventually, wait_until

MB = 1_000_000
BATCH = 100


def padded(count, start=0, size=100_000):
    return [n.ljust(size) for n in numbered(count, start)]


def pour(channel, queue, count, **options):
    for start in range(0, count, BATCH):
        fill(channel, queue, padded(BATCH, start), **options)


def consume_in_order(channel, queue, count):
    consumer = Consumer(channel, queue, prefetch=BATCH)
    for start in range(0, count, BATCH):
        messages = consumer.take(BATCH)
        assert [int(message.body) for message in messages] == list(range(start, start + BATCH))
        channel.basic_ack(messages[-1].tag, multiple=True)


def disk_bytes(node):
    return int(subprocess.run(["du", "-s", "-B1", node.data_dir], capture_output=True).stdout.split()[0])


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", [TRANSIENT, PERSISTENT])
def test_backlog_goes_to_disk_and_the_space_comes_back(node, connect, mode):
    ch = connect(node)
    queue, forgotten = declare(ch), declare(ch)
    publish(ch, forgotten, "old")
    pour(ch, queue, 3000, delivery_mode=mode)
    assert node.resident_bytes() < 64 * MB
    consume_in_order(ch, queue, 3000)
    wait_until(lambda: disk_bytes(node) < 150 * MB, "disk use to fall")
    assert bodies(drain(ch, forgotten)) == ["old"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("consumer_at", [0, 1], ids=["local", "remote"])
def test_consumer_that_stops_reading_grows_no_buffer(lab, connect, consumer_at):
    nodes = lab.cluster(2)
    ch = connect(nodes[0])
    queue, other = declare(ch), declare(ch)
    stalled = Consumer(connect(nodes[consumer_at]), queue, auto_ack=True)
    pour(ch, queue, 1500)
    assert max(node.resident_bytes() for node in nodes) < 64 * MB
    assert depth(ch, queue) > 1000
    bystander = connect(nodes[consumer_at])
    publish(bystander, other, "undisturbed")
    assert get(bystander, other).body == "undisturbed"
    assert [int(message.body) for message in stalled.take(1500)] == list(range(1500))


@pytest.mark.unsanitized
def test_idle_connections_are_small(node, connect):
    connect(node)
    before = node.resident_bytes()
    for _ in range(300):
        connect(node)
    assert node.resident_bytes() - before < 300 * 16_000


@pytest.fixture
def small_disk(lab):
    """A node whose data is on a 256 MiB file system of its own, and that file system's path from outside."""
    node = lab.node({"disk_free_limit.absolute": "1MB"}, start=False)
    node.data_dir.mkdir()
    node.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c",
                    'mount -t tmpfs -o size=256m tmpfs "$0" && exec "$@"', str(node.data_dir)]
    if subprocess.run([*node.wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a tmpfs in a private namespace")
    node.start()
    return node, Path(f"/proc/{node.process.pid}/root{node.data_dir}")


def test_full_disk_stops_publishers_but_not_consumers(small_disk, connect):
    node, disk = small_disk
    ch, pipeline, blocked = connect(node), Pipeline(connect(node)), []
    early, late = declare(ch), declare(ch)
    pour(ch, early, 200)
    pipeline.channel.connection.add_on_connection_blocked_callback(lambda *_: blocked.append(True))
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/ballast", "bs=1M", "count=256"], capture_output=True)

    for body in padded(2600):
        pipeline.publish(late, body)
        pipeline.pump_until(lambda: blocked or not pipeline.unconfirmed, "a confirm or connection.blocked")
        if blocked or pipeline.nacked:
            break
    assert blocked or pipeline.nacked
    consume_in_order(connect(node), early, 200)

    (disk / "ballast").unlink()
    pipeline.settle()

    def accepted():
        pipeline.publish(late, "after")
        pipeline.settle()
        return pipeline.acked[-1:] == ["after"]

    eventually(accepted, True)
    assert set(pipeline.acked) <= set(bodies(drain(ch, late)))
