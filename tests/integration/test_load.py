"""Memory and disk stay bounded under backlogs and slow parties."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

import pytest
from support.bulk import MB, consume_in_order, pour
from support.client import PERSISTENT, TRANSIENT, Consumer, bodies, declare, depth, drain, get, publish
from support.mirrors import Mirrored, mirror_everything
from support.nodes import BUILD
from support.waiting import PATIENCE_S, QUIET_S, eventually, wait_until

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000
FLOOD = 2000  # Messages of 100 kB.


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


@contextlib.contextmanager
def stalled_disk(node):
    """Holds the thread that writes the node's messages, as a disk that does not answer would."""
    [thread] = [int(task.name) for task in Path(f"/proc/{node.process.pid}/task").iterdir()
                if (task / "comm").read_text() == "store-write\n"]
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    if ptrace(PTRACE_SEIZE, thread, 0, 0) != 0:
        pytest.skip("this user may not trace its own children")
    try:
        # It must not be caught holding the lock that it shares with the loop.
        wait_until(lambda: Path(f"/proc/{thread}/stat").read_text().split()[2] == "S", "the writer to rest")
        assert ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0
        os.waitpid(thread, WAIT_FOR_THREADS)
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, 0, 0)


@contextlib.contextmanager
def paused(node):
    node.pause()
    try:
        yield
    finally:
        node.resume()


def unread_bytes(node):
    """What clients have sent to the node, and it has not taken from its sockets."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(row[4].split(":")[1], 16) for row in rows if int(row[1].split(":")[1], 16) == node.port)


def check_publisher_is_held_back(nodes, connect, queue, hindrance, flags=(), publishers=1):
    """Floods the queue through the first node, without confirms. Memory stays small, and others are not delayed."""
    bystander = connect(nodes[0])
    other = declare(bystander, exclusive=True)
    command = [BUILD / "warren-perf", "--uri", nodes[0].url(), "--quiet", "-y", "0", "-p", "-u", queue, "-s", "100000",
               "-x", str(publishers), "-C", str(FLOOD // publishers), *flags]
    with contextlib.ExitStack() as cleanup:
        with hindrance:
            flood = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            cleanup.callback(flood.kill)
            wait_until(lambda: unread_bytes(nodes[0]), "the node to stop reading")
            bystander.connection.sleep(3 * QUIET_S)
            publish(bystander, other, "undisturbed", delivery_mode=TRANSIENT)
            assert get(bystander, other).body == "undisturbed"
            assert flood.poll() is None
        assert flood.wait(PATIENCE_S) == 0
    eventually(lambda: depth(bystander, queue), FLOOD + 1)
    assert max(node.peak_bytes() for node in nodes) < 64 * MB


@pytest.mark.unsanitized
@pytest.mark.parametrize("flags", [(), ("-f", "persistent")], ids=["transient", "persistent"])
def test_slow_disk_slows_only_its_publishers(node, connect, flags):
    queue = declare(ch := connect(node))
    publish(ch, queue, "first")
    check_publisher_is_held_back([node], connect, queue, stalled_disk(node), flags)


@pytest.mark.unsanitized
def test_many_publishers_share_one_allowance(node, connect):
    queue = declare(ch := connect(node))
    publish(ch, queue, "first")
    check_publisher_is_held_back([node], connect, queue, stalled_disk(node), ("-f", "persistent"), publishers=20)


@pytest.mark.unsanitized
def test_slow_disk_of_a_slave_slows_only_its_publishers(trio, connect):
    mirror_everything(trio[0])
    queue = Mirrored(trio, ch := connect(trio[0]))
    publish(ch, queue.name, "first")
    check_publisher_is_held_back(trio, connect, queue.name, stalled_disk(queue.oldest))


@pytest.mark.unsanitized
@pytest.mark.parametrize("role", ["master", "slave"])
def test_stalled_peer_slows_only_its_publishers(lab, connect, role):
    trio = lab.cluster(3, {"cluster_silence_timeout": 20000})
    if role == "slave":
        mirror_everything(trio[0])
    ch = connect(trio[1] if role == "master" else trio[0])
    queue = declare(ch) if role == "master" else Mirrored(trio, ch).name
    publish(ch, queue, "first")
    check_publisher_is_held_back(trio, connect, queue, paused(trio[1]))
