"""Consumers that share a stream, and the operations on their groups."""

import datetime
import time

import pytest
from support.client import PRECONDITION_FAILED, Consumer, bodies, declare, drop, fill, numbered, publish, refused
from support.manual import run_example
from support.mirrors import Mirrored, wait_for_copies
from support.nodes import start_all
from support.streams import STREAM, Reader, groups, offsets
from support.waiting import eventually
from support.web import api_of, path

pytestmark = pytest.mark.differs("RabbitMQ has no consumer groups")


def standing(site_or_node, name, *columns):
    """Some columns of a group's row, as a tuple."""
    where = (site_or_node.node, "-p", site_or_node.vhost) if hasattr(site_or_node, "vhost") else (site_or_node,)
    row = groups(*where).get(name)
    return row and tuple(row[column] for column in columns)


def test_members_share_and_groups_do_not(site, ch):
    stream = site.queue(STREAM)
    members = [Reader(ch, stream, group="a", prefetch=5) for _ in range(2)]
    other, alone = Reader(ch, stream, group="b"), Reader(ch, stream)
    fill(ch, stream, numbered(10))
    shares = [offsets(member.take_only(5)) for member in members]
    assert sorted(shares[0] + shares[1]) == list(range(10))
    assert offsets(other.read(10)) == offsets(alone.read(10)) == list(range(10))
    assert standing(site, "a", "stream", "offset", "lag", "unacked", "consumers") == (stream, 0, 10, 10, 2)
    eventually(lambda: standing(site, "b", "offset", "lag", "unacked"), (10, 0, 0))


def test_group_keeps_its_position_and_ignores_a_later_start(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(10))
    member = Reader(ch, stream, 2, "g", prefetch=4)
    taken = member.take(4)
    member.cancel()
    member.ack(taken[0], taken[2])
    member.close()
    eventually(lambda: standing(site, "g", "offset", "lag", "unacked", "consumers"), (3, 6, 0, 0))
    rest = Reader(ch, stream, "first", "g").read_only(6)
    assert [(*offsets([m]), m.redelivered) for m in rest] == [(3, True), (5, True), *((n, False) for n in range(6, 10))]


def test_dead_members_share_goes_to_the_others(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(6))
    dying = Reader(site.channel(), stream, "first", "g", prefetch=3)
    dying.take(3)
    survivor = Reader(ch, stream, group="g")
    assert offsets(survivor.read_only(3)) == [3, 4, 5]
    drop(dying.channel.connection)
    inherited = survivor.read_only(3)
    assert offsets(inherited) == [0, 1, 2] and all(message.redelivered for message in inherited)


def test_requeue_delivers_again_and_reject_passes_over(site, ch):
    stream = site.queue(STREAM)
    publish(ch, stream, "again", "never")
    member = Reader(ch, stream, "first", "g")
    again, never = member.take(2)
    member.channel.basic_reject(never.tag, requeue=False)
    member.channel.basic_reject(again.tag, requeue=True)
    assert bodies(member.read_only(1)) == ["again"]
    eventually(lambda: standing(site, "g", "lag"), (0,))


def test_members_agree_on_a_filter_and_what_it_skips_is_no_lag(site, ch):
    stream, red = site.queue(STREAM), {"x-stream-filter": "red"}
    for colour in "red", "blue", "red", "blue":
        publish(ch, stream, colour, headers={"x-stream-filter-value": colour})
    assert offsets(Reader(ch, stream, "first", "g", arguments=red).read_only(2)) == [0, 2]
    eventually(lambda: standing(site, "g", "offset", "lag"), (4, 0))
    Reader(ch, stream, group="g", arguments=red)
    with refused(ch, PRECONDITION_FAILED, "another filter") as spare:
        Consumer(spare, stream, 1, arguments={"x-consumer-group": "g"})
    assert standing(site, "g", "consumers") == (2,)


@pytest.mark.parametrize("name", ["", "x" * 256, 7, b"\xff"])
def test_group_needs_a_name(local, name):
    with refused(local.channel(), PRECONDITION_FAILED, "x-consumer-group") as spare:
        Consumer(spare, local.queue(STREAM), 1, arguments={"x-consumer-group": name})


def test_group_needs_a_stream(local):
    queue = local.queue()
    with refused(local.channel(), PRECONDITION_FAILED, "x-consumer-group") as spare:
        Consumer(spare, queue, 1, arguments={"x-consumer-group": "g"})
    assert "is not a stream" in local.home.refusal("rewind_consumer_group", "-p", local.vhost, queue, "g", "first")


def test_rewind_moves_running_members_and_older_acks_do_not_count(site, ch):
    stream = site.queue(STREAM)
    fill(ch, stream, numbered(6))
    member = Reader(ch, stream, "first", "g", prefetch=2)
    member.read(4)
    stale = member.take(2)
    assert "offset 3" in site.node.ctl("rewind_consumer_group", "-p", site.vhost, stream, "g", 3)
    member.ack(*stale)
    assert offsets(member.take_only(2)) == [3, 4]
    assert standing(site, "g", "offset", "lag") == (3, 3)


def test_rewind_takes_words_offsets_intervals_and_times(local):
    ch, stream = local.channel(), local.queue(STREAM)
    Reader(ch, stream, group="g").close()
    publish(ch, stream, "a", "b")
    between = int(time.time()) + 1
    time.sleep(between - time.time() + 0.05)
    publish(ch, stream, "c", "d")
    east = datetime.datetime.fromtimestamp(between, datetime.timezone(datetime.timedelta(hours=2)))
    places = {"next": 4, "first": 0, "last": 3, "1": 1, "9" * 30: 4, "1h": 0, east.isoformat(): 2,
              "1960-01-01T00:00:00Z": 0}
    rewind = "rewind_consumer_group", "-p", local.vhost, stream
    assert {to: local.home.ctl_json(*rewind, "g", to)["offset"] for to in places} == places
    assert "<to> must be" in local.home.refusal(*rewind, "g", "yesterday", status=64)
    assert "no such consumer group" in local.home.refusal(*rewind, "h", "first")


def test_lag_leaves_out_what_retention_took(local):
    ch, stream = local.channel(), local.queue(STREAM | {"x-max-length-bytes": 3500})
    Reader(ch, stream, group="g").close()
    publish(ch, stream, *["x" * 1000] * 10)
    eventually(lambda: standing(local, "g", "offset", "lag"), (7, 3))
    assert offsets(Reader(ch, stream, group="g").read_only(3)) == [7, 8, 9]


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_positions_rewinds_and_deletions_outlive_a_restart(node, connect, fault):
    ch = connect(node)
    stream = declare(ch, STREAM)
    fill(ch, stream, numbered(10))
    for name in "read", "rewound", "deleted":
        member = Reader(ch, stream, "first", name, prefetch=4)
        member.read(4)
        member.take(4)
        assert "has consumers" in node.refusal("delete_consumer_group", stream, name)
        member.close()
    node.ctl("rewind_consumer_group", stream, "rewound", 1)
    node.ctl("delete_consumer_group", stream, "deleted")
    getattr(node, fault)()
    node.start()
    rest = Reader(connect(node), stream, group="read").take_only(6)
    assert [(*offsets([m]), m.redelivered) for m in rest] == [(n, n < 8) for n in range(4, 10)]
    assert {name: row["offset"] for name, row in groups(node).items()} == {"read": 4, "rewound": 1}


def test_group_goes_on_when_its_master_and_a_member_die(trio, connect):
    stream = Mirrored(trio, connect(trio[0]), STREAM)
    ch = connect(stream.youngest)
    fill(ch, stream.name, numbered(100))
    doomed = Reader(connect(stream.master), stream.name, "first", "g", prefetch=10)
    lost = offsets(doomed.take(10))
    survivor = Reader(ch, stream.name, group="g", prefetch=10)
    received = survivor.read(30) + survivor.take(10)
    stream.master.kill()
    wait_for_copies(trio[1:], stream.name, 2)
    survivor.take_only(0)
    survivor.ack(*received[30:])
    received += survivor.read_only(60)
    assert sorted(offsets(received)) == list(range(100))
    assert all(message.redelivered for message in received if offsets([message])[0] in lost)
    eventually(lambda: standing(stream.oldest, "g", "offset", "lag", "consumers"), (100, 0, 1))


def test_position_outlives_a_crash_of_every_node(trio, connect):
    stream = Mirrored(trio, connect(trio[0]), STREAM)
    ch = connect(stream.oldest)
    fill(ch, stream.name, numbered(50))
    Reader(ch, stream.name, "first", "g", prefetch=1).read(20)
    publish(ch, stream.name, "50")  # Its confirm vouches for the acks before it too.
    for node in trio:
        node.kill()
    start_all(trio)
    assert offsets(Reader(connect(stream.youngest), stream.name, group="g").read_only(31)) == list(range(20, 51))


def test_http_lists_rewinds_and_deletes_for_those_who_may_read(node, connect):
    ch, api, name = connect(node), api_of(node), "<b>a/b ü</b>"
    stream, other = declare(ch, STREAM), declare(ch, STREAM)
    publish(ch, stream, *numbered(3))
    Reader(ch, stream, group=name).close()
    Reader(ch, other, group="g").close()
    target = path("consumer-groups", "/", stream, name)
    node.ctl("add_user", "blind", "guest")
    node.ctl("set_user_tags", "blind", "management")
    node.ctl("set_permissions", "blind", ".*", ".*", "^$")
    assert api.as_user("blind").call("POST", target + "/rewind", {"to": "first"}).status == 401
    assert api.as_user("blind").call("DELETE", target).status == 401
    assert api.call("POST", target + "/rewind", {"to": "soon"}).status == 400
    assert api.ok("POST", target + "/rewind", {"to": "1"}) == {"offset": 1}
    assert api.get(path("consumer-groups", "/", stream)) == [
        {"vhost": "/", "stream": stream, "name": name, "offset": 1, "lag": 2, "unacked": 0, "consumers": 0,
         "first_offset": 0, "next_offset": 3}]
    assert [api.call("DELETE", target).status for _ in range(2)] == [204, 404]
    assert [row["name"] for row in api.get(path("consumer-groups", "/"))] == ["g"]


def test_example_in_the_manual(local):
    run_example("consumer-groups.md", local.channel(confirm=False))
