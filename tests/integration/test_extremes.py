"""Legal input that is large in two ways at once. A broker whose work is their product does not answer in time."""

import pytest
from pika import spec
from support.client import depth
from support.wire import counted, message, method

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
