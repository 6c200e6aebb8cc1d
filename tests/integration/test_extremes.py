"""Legal input that is large in two ways at once. A broker whose work is their product does not answer in time."""

import pytest
from pika import spec
from support.client import depth
from support.waiting import wait_until
from support.wire import BODY, counted, message, method

LARGEST_FRAME = 131072


def with_headers(table):
    return b"\x20\0" + counted(table)


def voids(names):
    return b"".join(bytes([len(name)]) + name.encode() + b"V" for name in names)


def bind_all(wire, exchange, queue, keys, tables):
    """Uses every channel at once, so that the bindings share commits."""
    for channel, (key, table) in enumerate(zip(keys, tables), 1):
        bare = method(spec.Queue.Bind(queue=queue, exchange=exchange, routing_key=key), channel)
        wire.send(bare[:3], counted(bare[7:-5] + counted(table)), bare[-1:])
    for _ in keys:
        wire.read_frame()


def count_after(wire, queue, *frames):
    wire.send(*frames)
    return wire.call(spec.Queue.Declare(queue=queue, passive=True)).message_count


@pytest.fixture
def wide(local, dial):
    return dial(local.node, local.vhost).open(channels=100, channel_max=100, frame_max=LARGEST_FRAME)


def test_many_headers_against_many_conditions(local, wide):
    queue, names = local.queue(), [f"k{i}" for i in range(1000)]
    bind_all(wide, "amq.match", queue, [str(i) for i in range(100)], [voids(names)] * 100)
    padding = voids(["z"] * 35000)
    match, miss = (message("", b"x", with_headers(padding + voids(present)), exchange="amq.match")
                   for present in (names, names[:-1]))
    assert count_after(wide, queue, (match + miss) * 8) == 8


def test_first_header_of_a_name_counts_in_a_large_table_too(local, wide):
    queue, names = local.queue(), [f"k{i}" for i in range(10)]
    one, two = b"\1nb\1", b"\1nb\2"
    bind_all(wide, "amq.match", queue, [""], [voids(names) + one])
    for twice, count in ((two + one, 0), (one + two, 1)):
        table = voids(names + ["z"] * 35000) + twice
        assert count_after(wide, queue, message("", b"x", with_headers(table), exchange="amq.match")) == count


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.topic"])
def test_many_copy_keys_against_many_bindings(local, wide, exchange):
    queue = local.queue()
    for batch in range(50):
        bind_all(wide, exchange, queue, ["k"] * 100, [voids([f"{batch}.{i}"]) for i in range(100)])
    copies = with_headers(b"\2CCA" + counted((b"S" + counted(b"k")) * 20000))
    assert count_after(wide, queue, message("", b"x", copies, exchange=exchange) * 200) == 200


def test_many_rollbacks_among_many_unacknowledged(local, wide):
    queue, held, rounds = local.queue(), 30000, 30000
    wide.send(message(queue, b"") * held)
    wide.call(spec.Basic.Consume(queue=queue))
    for _ in range(2 * held):
        wide.read_frame()
    wide.call(spec.Tx.Select())
    for tag in (1, held // 2):
        wide.send((method(spec.Basic.Ack(tag)) + method(spec.Tx.Rollback())) * rounds)
        for _ in range(rounds):
            wide.read_frame()
    wide.call(spec.Channel.Close(200, "", 0, 0))
    assert depth(local.channel(), queue) == held


def test_gets_on_many_channels_wait_for_a_client_that_does_not_read(local, wide):
    queue, body, observer = local.queue(), bytes(200000), local.channel()
    assert count_after(wide, queue, message(queue, body, piece=100000) * 100) == 100
    wide.send(*(method(spec.Basic.Get(queue=queue, no_ack=True), channel) for channel in range(1, 101)))
    wait_until(lambda: depth(observer, queue) < 100, "the first gets")
    assert min(depth(observer, queue) for _ in range(200)) > 20
    received = 0
    while received < 100 * len(body):
        kind, _, payload = wide.read_frame()
        received += len(payload) if kind == BODY else 0
    assert depth(observer, queue) == 0


@pytest.mark.parametrize("leaves", [False, True])
def test_commit_of_many_messages_to_many_queues_is_gradual_and_whole(local, wide, dial, leaves):
    queues, count = [local.queue() for _ in range(50)], 20000
    for queue in queues:
        wide.call(spec.Queue.Bind(queue=queue, exchange="amq.fanout", routing_key=""))
    wide.call(spec.Tx.Select())
    assert count_after(wide, queues[0], message("", b"", exchange="amq.fanout") * count) == 0
    wide.send(method(spec.Tx.Commit()), method(spec.Queue.Declare(queue=queues[0], passive=True), 2))
    assert wide.expect(spec.Queue.DeclareOk, 2).message_count < count
    if leaves:
        wide.close()
    else:
        wide.expect(spec.Tx.CommitOk)
    observer = local.channel()
    wait_until(lambda: [depth(observer, queue) for queue in queues] == [count] * len(queues), "every copy")


def test_commit_stays_gradual_when_its_connection_ends(node, connect, dial):
    channel, count = connect(node), 5000
    queues = [channel.queue_declare(f"q{n}").method.queue for n in range(50)]
    for queue in queues:
        channel.queue_bind(queue, "amq.fanout")
    leaver, observer = dial(node).open(), dial(node).open()
    leaver.call(spec.Tx.Select())
    assert count_after(leaver, queues[0], message("", b"", exchange="amq.fanout") * count) == 0
    node.pause()  # So that one pass reads the commit, the fatal frame and the question.
    leaver.send(method(spec.Tx.Commit()), method(spec.Connection.Open(), 0))
    observer.send(method(spec.Queue.Declare(queue=queues[0], passive=True)))
    node.resume()
    assert observer.expect(spec.Queue.DeclareOk).message_count < count
    wait_until(lambda: [depth(channel, queue) for queue in queues] == [count] * len(queues), "every copy")
