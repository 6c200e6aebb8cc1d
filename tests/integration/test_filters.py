"""Filters on a stream's consumers."""

import pytest
from support.client import PRECONDITION_FAILED, Pipeline, bodies, declare, fill, numbered, publish, refused
from support.manual import run_example
from support.mirrors import wait_for_copies
from support.nodes import start_all
from support.streams import STREAM, Reader, offsets

VALUES, UNFILTERED, EXPRESSION = "x-stream-filter", "x-stream-match-unfiltered", "x-stream-filter-expression"
expressions = pytest.mark.differs("RabbitMQ has expressions only for AMQP 1.0")


def publish_colours(channel, stream, *colours):
    """One at a time, so that on RabbitMQ each is a chunk of its own."""
    for colour in colours:
        publish(channel, stream, colour or "none", headers={"x-stream-filter-value": colour} if colour else {})


@pytest.mark.parametrize("arguments, expected", [
    ({VALUES: "red"}, ["red", "red"]),
    ({VALUES: ["blue", "red"]}, ["red", "blue", "red"]),
    ({VALUES: "blue", UNFILTERED: True}, ["none", "blue"]),
    ({VALUES: "blue", UNFILTERED: False}, ["blue"]),
    ({VALUES: None, UNFILTERED: True}, ["red", "green", "none", "blue", "red"]),
], ids=["one", "list", "unfiltered", "filtered", "no values"])
def test_values_select_messages(local, arguments, expected):
    ch, stream = local.channel(), local.queue(STREAM)
    publish_colours(ch, stream, "red", "green", None, "blue", "red")
    assert bodies(Reader(ch, stream, "first", arguments=arguments).read_only(len(expected))) == expected


def test_skipped_messages_keep_their_offsets_and_take_no_prefetch(site, ch):
    stream = site.queue(STREAM)
    publish_colours(ch, stream, "green", "green", "red", "green")
    reader = Reader(ch, stream, "first", prefetch=1, arguments={VALUES: "red"})
    publish_colours(ch, stream, "green", "red", "green")
    assert offsets(reader.read_only(2)) == [2, 5]


@expressions
def test_each_consumer_has_its_own_expression(site, ch):
    stream, pipeline = site.queue(STREAM), Pipeline(ch)
    for n in range(60):
        headers = {"n": n, "x-stream-filter-value": "odd" if n % 2 else "even", "é": True if n > 57 else None}
        pipeline.publish(stream, str(n), message_id=f"id-{n}", priority=n % 4, headers=headers)
    pipeline.settle()
    for arguments, expected in [
            ({EXPRESSION: "n BETWEEN 10 AND 20 AND NOT n IN (11, 12) AND p.priority = 3"}, [15, 19]),
            ({EXPRESSION: "properties.message_id like 'id-_9' or [é] is not null"}, [19, 29, 39, 49, 58, 59]),
            ({EXPRESSION: "n % 25 = 0 OR absent <> 1", VALUES: "even"}, [0, 50])]:
        assert offsets(Reader(ch, stream, "first", arguments=arguments).read_only(len(expected))) == expected


@expressions
def test_reader_finds_one_message_behind_a_history_on_disk(node, connect):
    ch = connect(node)
    stream = declare(ch, STREAM)
    fill(ch, stream, [n.ljust(10_000) for n in numbered(1000)], headers={"wanted": False})
    publish(ch, stream, "needle", headers={"wanted": True})
    node.restart()
    assert bodies(Reader(connect(node), stream, "first", arguments={EXPRESSION: "wanted"}).read_only(1)) == ["needle"]


@expressions
@pytest.mark.parametrize("arguments, complaint", [
    ({EXPRESSION: "region = 'eu' AND"}, "at position 18: expected a name or a value, found the end"),
    ({EXPRESSION: "(" * 33 + "a" + ")" * 33}, "nested more than 32 deep"),
    ({EXPRESSION: "a" * 4097}, "longer than 4096 bytes"),
    ({VALUES: ["red", 1]}, "invalid arg 'x-stream-filter'"),
    ({VALUES: []}, "the array is empty"),
], ids=["syntax", "depth", "length", "type", "empty"])
def test_bad_filter_is_refused(local, arguments, complaint):
    ch, stream = local.channel(), local.queue(STREAM)
    with refused(ch, PRECONDITION_FAILED, complaint) as spare:
        spare.basic_qos(prefetch_count=1)
        spare.basic_consume(stream, print, arguments=arguments)


def test_filters_hold_across_a_master_kill_and_a_restart(trio, connect):
    stream = declare(connect(trio[0]), STREAM)
    master, oldest, youngest = wait_for_copies(trio, stream, 3)
    ch = connect(youngest)
    filters = [{VALUES: "red"}, {EXPRESSION: "[x-stream-filter-value] LIKE 'r%'"}]
    readers = [Reader(connect(node), stream, "first", arguments=f) for node, f in zip((oldest, youngest), filters)]
    publish_colours(ch, stream, "red", "blue", None)
    assert [offsets(reader.read(1)) for reader in readers] == [[0], [0]]
    master.kill()
    publish_colours(ch, stream, "blue", "red")
    assert [offsets(reader.read_only(1)) for reader in readers] == [[4], [4]]
    oldest.stop()
    youngest.stop()
    start_all(trio)
    for arguments in filters:
        assert offsets(Reader(connect(master), stream, "first", arguments=arguments).read_only(2)) == [0, 4]


@expressions
def test_example_in_the_manual(local):
    run_example("filters.md", local.channel())
