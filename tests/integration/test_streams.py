"""Streams as clients see them. Those without a `differs` mark or nodes of their own also pass on RabbitMQ 4.2."""

import datetime
import time

import pytest
from support.bulk import MB, pour
from support.client import (NOT_IMPLEMENTED, PRECONDITION_FAILED, TRANSIENT, Consumer, Pipeline, bodies, dead_letter_to,
                            declare, depth, disconnected, fill, get, numbered, publish, refused)
from support.manual import run_example
from support.mirrors import Mirrored, wait_for_copies
from support.nodes import start_all
from support.streams import STREAM, Reader, first_offset, offsets
from support.waiting import QUIET_S, eventually, wait_until

SMALL_SEGMENTS = {"x-stream-max-segment-size-bytes": 5000}


def test_reading_consumes_nothing(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(300))
    for _ in range(2):
        messages = Reader(ch, stream, "first").read_only(300)
        assert (bodies(messages), offsets(messages)) == (numbered(300), list(range(300)))
        assert not any(message.redelivered for message in messages)
    eventually(lambda: depth(ch, stream), 300)


def test_message_keeps_its_properties_and_gains_only_its_offset(local):
    ch, stream = local.channel(), local.queue(STREAM)
    publish(ch, stream, "a", headers={"k": "v", "x-stream-offset": 99}, message_id="m", expiration="1", priority=3)
    publish(ch, stream, "b", delivery_mode=TRANSIENT)
    ch.connection.sleep(QUIET_S)
    first, second = Reader(ch, stream, "first").read(2)
    assert (first.headers["k"], first.properties.message_id, first.method.routing_key) == ("v", "m", stream)
    assert offsets([first, second]) == [0, 1]


@pytest.mark.parametrize("start, expected", [("first", 0), ("last", 4), ("next", 5), (None, 5), (0, 0), (3, 3), (5, 5)])
def test_reader_starts_where_it_asks(site, ch, start, expected):
    stream = site.queue(STREAM)
    publish(ch, stream, *numbered(5))
    reader = Reader(ch, stream, start)
    publish(ch, stream, "5")
    assert offsets(reader.read(6 - expected)) == list(range(expected, 6))


@pytest.mark.parametrize("start", ["first", "last", "next", 0, "1h"])
def test_reader_of_an_empty_stream_gets_what_comes(local, start):
    ch, stream = local.channel(), local.queue(STREAM)
    reader = Reader(ch, stream, start)
    publish(ch, stream, "a")
    assert offsets(reader.read(1)) == [0]


def test_reader_starts_at_a_time_or_an_interval_ago(local):
    ch, stream = local.channel(), local.queue(STREAM)
    fill(ch, stream, numbered(700))
    between = int(time.time()) + 3
    time.sleep(between - time.time() + 0.05)
    publish(ch, stream, "new")
    starts = {f"{int(time.time()) - between + 2}s": 700, "1h": 0, datetime.datetime(2001, 1, 1): 0,
              datetime.datetime.fromtimestamp(between, datetime.timezone.utc): 700}
    readers = {start: Reader(ch, stream, start, prefetch=1) for start in starts}
    assert {start: offsets(reader.take(1))[0] for start, reader in readers.items()} == starts


@pytest.mark.parametrize("start, expected", [(2, ["newer"]), (datetime.datetime(2100, 1, 1), ["new", "newer"])])
def test_later_offset_is_waited_for_and_a_later_time_means_next(local, start, expected):
    ch, stream = local.channel(), local.queue(STREAM)
    publish(ch, stream, "old")
    reader = Reader(ch, stream, start)
    publish(ch, stream, "new", "newer")
    assert bodies(reader.read_only(len(expected))) == expected


def test_prefetch_limits_a_reader_and_any_settlement_makes_room(site, ch):
    stream = site.queue(STREAM)
    publish(ch, stream, *numbered(6))
    reader = Reader(ch, stream, "first", prefetch=3)
    acked, requeued, rejected = reader.take_only(3)
    reader.ack(acked)
    reader.channel.basic_nack(requeued.tag, requeue=True)
    reader.channel.basic_reject(rejected.tag, requeue=False)
    assert offsets(reader.take_only(3)) == [3, 4, 5]


def test_readers_do_not_wait_for_each_other(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(200))
    stuck = Reader(ch, stream, "first", prefetch=1)
    readers = {start: Reader(ch, stream, start, prefetch=7) for start in range(0, 200, 40)}
    for start, reader in readers.items():
        assert offsets(reader.read(200 - start)) == list(range(start, 200))
    assert offsets(stuck.take_only(1)) == [0]


@pytest.mark.differs("RabbitMQ does not implement channel.flow")
def test_paused_reader_misses_nothing(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(500))
    reader = Reader(ch, stream, "first", prefetch=1000)
    reader.channel.flow(False)
    ch.connection.sleep(QUIET_S)
    reader.channel.flow(True)
    assert offsets(reader.read_only(500)) == list(range(500))


def test_stream_takes_dead_letters(local):
    ch, stream = local.channel(), local.queue(STREAM)
    queue = local.queue(dead_letter_to(stream))
    publish(ch, queue, "a")
    ch.basic_reject(get(ch, queue).tag, requeue=False)
    assert bodies(Reader(ch, stream, "first").read(1)) == ["a"]


def test_deleting_a_stream_cancels_its_readers_and_restarts_its_offsets(site, ch):
    stream = site.queue(STREAM)
    publish(ch, stream, "a", "b")
    reader = Reader(ch, stream, "first")
    reader.read(2)
    ch.queue_delete(stream)
    reader.wait_cancelled()
    publish(ch, declare(ch, STREAM, stream), "c")
    assert offsets(Reader(ch, stream, "first").read_only(1)) == [0]


@pytest.mark.parametrize("flags, text", [
    ({"exclusive": True}, "exclusive-owner"), ({"auto_delete": True}, "auto-delete"),
    ({"durable": False}, "non-durable")])
def test_stream_must_be_durable_and_shared(local, flags, text):
    with refused(local.channel(), PRECONDITION_FAILED, text) as spare:
        declare(spare, STREAM, **flags)


@pytest.mark.parametrize("name, value", [
    ("x-message-ttl", 1), ("x-expires", 1), ("x-max-length", 1), ("x-max-priority", 1), ("x-overflow", "drop-head"),
    ("x-dead-letter-exchange", "x"), ("x-single-active-consumer", True), ("x-delivery-limit", 1), ("x-max-age", "7"),
    ("x-max-age", "7d"), ("x-max-age", "0s"), ("x-max-age", 7), ("x-stream-max-segment-size-bytes", 3_000_000_001),
    ("x-stream-filter-size-bytes", 8), ("x-initial-cluster-size", 0)])
def test_argument_that_a_stream_cannot_honour_is_refused(local, name, value):
    with refused(local.channel(), PRECONDITION_FAILED, name) as spare:
        declare(spare, STREAM | {name: value})


def test_redeclaring_compares_type_and_retention(local):
    ch, stream = local.channel(), local.queue(STREAM | {"x-max-age": "1D"})
    declare(ch, STREAM | {"x-max-age": "1D"}, stream)
    for arguments in STREAM, {"x-queue-type": "quorum"}:
        with refused(ch, PRECONDITION_FAILED, "inequivalent arg") as spare:
            declare(spare, arguments, stream)


def test_reader_needs_a_prefetch_and_a_stream(local):
    ch, stream = local.channel(), local.queue(STREAM)
    with refused(ch, PRECONDITION_FAILED, "consumer prefetch count is not set") as spare:
        Consumer(spare, stream)
    with refused(ch, PRECONDITION_FAILED, "x-stream-offset") as spare:
        Consumer(spare, local.queue(), 1, arguments={"x-stream-offset": "first"})


@pytest.mark.differs("RabbitMQ closes the connection with 541")
@pytest.mark.parametrize("start", ["oldest", "", "1d", "0s", True, ["first"]])
def test_invalid_start_is_refused(local, start):
    with refused(local.channel(), PRECONDITION_FAILED, "x-stream-offset") as spare:
        Consumer(spare, local.queue(STREAM), 1, arguments={"x-stream-offset": start})


@pytest.mark.parametrize("text, act", [
    ("basic.get not supported", lambda ch, stream: ch.basic_get(stream)),
    ("queue.purge not supported", lambda ch, stream: ch.queue_purge(stream)),
    ("automatic acknowledgement not supported", lambda ch, stream: Consumer(ch, stream, 1, auto_ack=True))])
def test_what_would_consume_is_not_implemented(site, ch, text, act):
    stream = site.queue(STREAM)
    publish(ch, stream, "a")
    with disconnected(NOT_IMPLEMENTED, text):
        act(ch, stream)
    assert bodies(Reader(site.channel(), stream, "first").read(1)) == ["a"]


def test_virtual_host_may_make_streams_the_default(node, connect):
    node.ctl("add_vhost", "logs", "--default-queue-type", "stream")
    node.ctl("set_permissions", "-p", "logs", "guest", ".*", ".*", ".*")
    ch = connect(node, "logs")
    declare(ch, name="kept")
    declare(ch, name="kept")
    declare(ch, name="brief", exclusive=True)
    assert node.ctl_json("list_queues", "-p", "logs", "name", "type") == [
        {"name": "brief", "type": "classic"}, {"name": "kept", "type": "stream"}]


def kilobytes(count, start=0):
    return [n.ljust(1000) for n in numbered(count, start)]


def test_size_limit_removes_the_oldest(site, ch):
    stream = site.queue(STREAM | SMALL_SEGMENTS | {"x-max-length-bytes": 20_000})
    publish(ch, stream, *kilobytes(100))
    wait_until(lambda: first_offset(ch, stream) >= 70, "retention")
    reader = Reader(ch, stream, 3)
    oldest = int(*bodies(reader.read(1)))
    assert 70 <= oldest <= 90
    assert [int(body) for body in bodies(reader.read_only(99 - oldest))] == list(range(oldest + 1, 100))


@pytest.mark.differs("RabbitMQ keeps a whole segment, and looks at ages only when it starts one")
def test_age_limit_applies_while_idle_and_spares_the_newest(local):
    ch, stream = local.channel(), local.queue(STREAM | {"x-max-age": "1s"})
    began = time.time()
    fill(ch, stream, numbered(600))
    eventually(lambda: depth(ch, stream), 1)
    assert time.time() - began >= 1
    publish(ch, stream, "new")
    assert offsets(Reader(ch, stream, 600).read(1)) == [600]
    eventually(lambda: first_offset(ch, stream), 600)


@pytest.mark.differs("RabbitMQ removes whole segments, and ignores a policy with keys that a stream lacks")
def test_policies_set_retention_and_the_lowest_limit_wins(local):
    ch, stream = local.channel(), local.queue(STREAM | {"x-max-length-bytes": 50_000, "x-max-age": "1Y"})
    fill(ch, stream, kilobytes(40))
    local.home.set_policy("size", stream, {"max-length-bytes": 11_000, "max-length": 1, "message-ttl": 0, "expires": 1,
                                           "stream-max-segment-size-bytes": 5000}, "-p", local.vhost, "--apply-to",
                          "streams")
    eventually(lambda: depth(ch, stream), 10)
    local.set_policy(stream, {"max-age": "1s"}, operator=True)
    eventually(lambda: depth(ch, stream), 1)
    assert "not a valid maximum age" in local.home.refusal("set_policy", "bad", ".", '{"max-age": "1 day"}')


def test_slow_reader_skips_what_retention_took(node, connect):
    ch = connect(node)
    stream = declare(ch, STREAM | {"x-max-length-bytes": 11_000})
    reader = Reader(ch, stream, "first", prefetch=1)
    publish(ch, stream, *kilobytes(50))
    assert offsets(reader.read_only(11)) == [0, *range(40, 50)]


def disk_bytes(node):
    return sum(file.stat().st_size for file in node.data_dir.rglob("*.segment"))


def test_cold_stream_serves_many_readers_and_gives_its_disk_back(node, connect):
    ch = connect(node)
    stream = declare(ch, STREAM)
    pour(ch, stream, 1000)
    node.restart()
    ch = connect(node)
    readers = {start: Reader(ch, stream, start, prefetch=5) for start in range(0, 1000, 50)}
    for start, reader in readers.items():
        assert [int(body) for body in bodies(reader.read(20))] == list(range(start, start + 20))
    assert disk_bytes(node) > 100 * MB
    node.set_policy("small", stream, {"max-length-bytes": MB})
    wait_until(lambda: disk_bytes(node) < 40 * MB, "the disk to be freed")
    assert first_offset(ch, stream) == 991


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_offsets_and_times_outlive_restarts(node, connect, fault):
    stream = declare(connect(node), STREAM | {"x-max-length-bytes": 160_000})
    for round_ in range(3):
        fill(connect(node), stream, kilobytes(100, 100 * round_), delivery_mode=TRANSIENT)
        for _ in range(1 + round_):
            getattr(node, fault)()
            node.start()
    ch = connect(node)
    wait_until(lambda: first_offset(ch, stream) > 140, "retention")
    first = first_offset(ch, stream)
    messages = Reader(ch, stream, "1h").read_only(300 - first)
    assert offsets(messages) == [int(body) for body in bodies(messages)] == list(range(first, 300))


@pytest.mark.parametrize("victim, fault", [("master", "kill"), ("master", "stop"), ("master", "pause"),
                                           ("oldest", "kill")])
def test_reader_and_publisher_go_on_across_a_failover(trio, connect, victim, fault):
    stream, sent = Mirrored(trio, connect(trio[0]), STREAM), numbered(900)
    pipeline = Pipeline(connect(stream.youngest))
    reader = Reader(connect(stream.oldest if victim == "master" else stream.master), stream.name, "first", prefetch=50)
    pipeline.publish(stream.name, *sent[:300])
    received = reader.read(100)
    pipeline.publish(stream.name, *sent[300:600])
    getattr(getattr(stream, victim), fault)()
    pipeline.publish(stream.name, *sent[600:])
    pipeline.settle()
    received += reader.read_only(800)
    assert (pipeline.nacked, reader.cancelled) == ([], False)
    assert (bodies(received), offsets(received)) == (sent, list(range(900)))


def test_offsets_outlive_a_failover_and_a_crash_of_every_node(trio, connect):
    stream = Mirrored(trio, connect(trio[0]), STREAM)
    fill(connect(stream.youngest), stream.name, numbered(100))
    stream.master.kill()
    fill(connect(stream.youngest), stream.name, numbered(100, 100))
    stream.oldest.kill()
    stream.youngest.kill()
    start_all(trio)
    wait_for_copies(trio, stream.name, 3)
    ch = connect(stream.master)
    publish(ch, stream.name, "200")
    messages = Reader(ch, stream.name, 50).read_only(151)
    assert (bodies(messages), offsets(messages)) == (numbered(151, 50), list(range(50, 201)))


def test_reader_sees_no_message_before_it_is_confirmed(trio, connect):
    ch = connect(trio[0])
    stream = Mirrored(trio, ch, STREAM)
    reader, pipeline = Reader(ch, stream.name, "first"), Pipeline(ch)
    stream.oldest.pause()
    stream.youngest.pause()
    pipeline.publish(stream.name, "a")
    reader.take_only(0)
    assert pipeline.acked == []
    stream.oldest.resume()
    stream.youngest.resume()
    assert bodies(reader.read(1)) == ["a"]


def test_example_in_the_manual(local):
    run_example("streams.md", local.channel(confirm=False))
