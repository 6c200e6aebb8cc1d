"""Browsing a queue, and finding its messages through the index."""

import base64
import json
import os
import re
import shlex

import pytest
from support.bulk import padded, pour
from support.client import (PRECONDITION_FAILED, QUORUM, TRANSIENT, Consumer, Pipeline, dead_letter_to,
                            declare, depth, drain, get, numbered, publish, refused, unique)
from support.manual import run_example
from support.mirrors import Mirrored, mirror_everything
from support.nodes import ROOT, start_all
from support.streams import STREAM, Reader
from support.waiting import eventually, wait_until
from support.web import api_of, path

INDEXED = {"x-lookup-header": "order"}
SMALL_CACHE = {"store.cache_size": "1MB"}
KEYS_EACH = 100  # With this many keys for each message, the index writes a file for every 650 messages.


def page(node, *args, vhost="/"):
    """One page. It is asked for again while the index is being built, which is the only refusal allowed."""
    def answered():
        done = node.try_ctl(*args, "-p", vhost, "--formatter", "json")
        assert done.returncode == 0 or "still being built" in done.stderr, done.stderr
        return done.returncode == 0 and json.loads(done.stdout)

    return wait_until(answered, "the index")


def pages(node, *args, **options):
    """The messages of every page."""
    seen = page(node, *args, **options)
    messages = seen["messages"]
    while seen["next"]:
        seen = page(node, *args, "--from", seen["next"], **options)
        messages += seen["messages"]
    return messages


def payloads(messages):
    return [message["payload"] for message in messages]


def browse(site, queue, *args):
    return pages(site.node, "browse_queue", queue, *args, vhost=site.vhost)


def find(site, queue, *args):
    return payloads(pages(site.node, "find_messages", queue, *args, vhost=site.vhost))


def fill_orders(channel, queue, count, start=0):
    """Message n has the id m-n, and the keys n-0 to n-98 and class-(n mod 7)."""
    pipeline = Pipeline(channel)
    for n in range(start, start + count):
        keys = [f"{n}-{k}" for k in range(KEYS_EACH - 1)] + [f"class-{n % 7}"]
        pipeline.publish(queue, str(n), message_id=f"m-{n}", headers={"order": keys})
    pipeline.settle()
    assert pipeline.nacked == []


def expect_orders(node, queue, first, end):
    """Exactly the messages from `first` to before `end` are found."""
    def found(*args):
        return payloads(pages(node, "find_messages", queue, "--count", 1000, *args))

    assert found("--key", "class-3") == [str(n) for n in range(first, end) if n % 7 == 3]
    assert found("--message-id", f"m-{end - 1}") == [str(end - 1)]
    assert found("--key", f"{first}-5") == [str(first)]
    assert found("--message-id", f"m-{first - 1}") == []


def index_files(node):
    return list(node.data_dir.glob("messages/*.lookup*"))


def test_browsing_pages_in_the_order_of_delivery_and_changes_nothing(site, ch):
    queue = site.queue({"x-max-priority": 5})
    publish(ch, queue, "low-1", "low-2")
    publish(ch, queue, "high-1", "high-2", priority=5, delivery_mode=TRANSIENT)
    publish(ch, queue, "middle", priority=2)
    expected = ["high-1", "high-2", "middle", "low-1", "low-2"]
    assert payloads(browse(site, queue, "--count", 2)) == expected
    assert page(site.node, "browse_queue", queue, "--count", 5, vhost=site.vhost)["next"] is None
    assert [(message.body, message.redelivered) for message in drain(ch, queue)] == [(body, False) for body in expected]


def test_browsing_shows_what_is_held_and_not_what_is_settled_or_expired(site, ch):
    full = site.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    queue = site.queue(INDEXED | dead_letter_to(full))
    publish(ch, queue, "acked", "rejected", "held", "requeued", "ready", headers={"order": 1})
    publish(ch, queue, "expired behind the head", expiration="1", headers={"order": 1})
    acked, rejected, _, requeued = (get(ch, queue) for _ in range(4))
    ch.basic_ack(acked.tag)
    ch.basic_reject(rejected.tag, requeue=False)
    ch.basic_reject(requeued.tag)
    assert depth(ch, queue) == 3
    assert [(message["payload"], message["state"], message["redelivered"]) for message in browse(site, queue)] == [
        ("held", "unacked", False), ("requeued", "ready", True), ("ready", "ready", False)]
    assert find(site, queue, "--key", "1") == ["held", "requeued", "ready"]


def test_a_message_has_the_form_of_the_management_api(local):
    ch, queue = local.channel(), local.queue()
    publish(ch, queue, "abü", content_type="text/plain", timestamp=7, headers={"a": [1, "<b>"]})
    publish(ch, queue, b"\xff\x00\x01\x02", "a\x00b", delivery_mode=None)
    text, binary, nul = browse(local, queue, "--truncate", 3)
    assert text == {
        "position": text["position"], "state": "ready", "truncated": True, "payload_bytes": 4, "redelivered": False,
        "exchange": "", "routing_key": queue, "payload": "ab", "payload_encoding": "string",
        "properties": {"content_type": "text/plain", "delivery_mode": 2, "timestamp": 7, "headers": {"a": [1, "<b>"]}}}
    assert (base64.b64decode(binary["payload"]), binary["payload_encoding"]) == (b"\xff\x00\x01", "base64")
    assert (nul["payload"], nul["truncated"]) == ("a\x00b", False)
    assert "a\\x00b" in local.ctl("browse_queue", queue)


def test_browsing_reads_paged_out_messages_in_bounded_pages(lab, connect):
    node = lab.node(SMALL_CACHE)
    ch = connect(node)
    queue = declare(ch)
    pour(ch, queue, 100, delivery_mode=TRANSIENT)
    assert [int(body) for body in payloads(pages(node, "browse_queue", queue, "--count", 60))] == list(range(100))
    whole = page(node, "browse_queue", queue, "--count", 100, "--truncate", 1 << 20)
    assert payloads(whole["messages"]) == padded(11)
    assert whole["next"]


def test_messages_are_found_by_id_and_by_key(site, ch):
    queue = site.queue(INDEXED)
    for body, message_id, key in [("integer", "a", 1234), ("text", "b", "1234"), ("list", "1234", [7, "1234", 7]),
                                  ("other", "a", "12345"), ("boolean", None, True), ("odd", "<b>a/b ü</b>", "")]:
        publish(ch, queue, body, message_id=message_id, headers={"order": key, "other": "1234"})
    assert find(site, queue, "--key", "1234", "--count", 2) == ["integer", "text", "list"]
    assert find(site, queue, "--key", "7") == ["list"]
    assert find(site, queue, "--message-id", "a") == ["integer", "other"]
    assert find(site, queue, "--message-id", "<b>a/b ü</b>") == find(site, queue, "--key", "") == ["odd"]
    assert find(site, queue, "--key", "true") == find(site, queue, "--message-id", "") == []
    assert len(drain(ch, queue)) == 6
    assert find(site, queue, "--key", "1234") == []


def test_mistakes_are_refused_with_their_cause(local):
    plain, by_id = local.queue(), local.queue({"x-lookup": True})
    for args, status, words in [
        (["find_messages", plain, "--message-id", "a"], 69, "has no index"),
        (["find_messages", by_id, "--key", "a"], 69, "has no key header"),
        (["find_messages", by_id], 64, "either <message-id> or <key>"),
        (["browse_queue", local.queue(exclusive=True)], 69, "is exclusive"),
        (["browse_queue", "absent"], 69, "no queue 'absent'"),
        (["browse_queue", plain, "--count", 1001], 64, "from 1 to 1000"),
        (["browse_queue", plain, "--truncate", -1], 64, "from 0 to 1048576"),
        (["browse_queue", plain, "--from", "first"], 64, "position of a message"),
        (["set_policy", "p", "x", '{"lookup": "yes"}'], 69, "true or false"),
    ]:
        assert words in local.node.refusal(*args, "-p", local.vhost, status=status)
    assert browse(local, plain, "--from", 2 ** 64 - 1) == []
    with refused(local.channel(), PRECONDITION_FAILED, "x-lookup") as spare:
        declare(spare, {"x-lookup": "yes"})


def test_a_policy_indexes_an_existing_backlog_and_its_end_removes_the_files(lab, connect):
    node = lab.node(SMALL_CACHE)
    ch = connect(node)
    queue = declare(ch)
    fill_orders(ch, queue, 1500)
    assert index_files(node) == []
    node.set_policy("index", queue, {"lookup": True})
    assert page(node, "browse_queue", queue)["lookup"] == {"header": None}
    node.set_policy("index", queue, {"lookup-header": "order"})
    expect_orders(node, queue, 0, 1500)
    assert index_files(node)
    node.ctl("clear_policy", "index")
    eventually(lambda: index_files(node), [])


@pytest.mark.parametrize("mishap", ["kill", "delete", "garble"])
def test_answers_are_complete_after_a_restart(lab, connect, mishap):
    node = lab.node(SMALL_CACHE)
    ch = connect(node)
    queue = declare(ch, INDEXED)
    fill_orders(ch, queue, 1500)
    wait_until(lambda: len(index_files(node)) == 2, "two files")
    node.kill() if mishap == "kill" else node.stop()
    file = index_files(node)[0]
    if mishap == "delete":
        file.unlink()
    if mishap == "garble":
        with file.open("r+b") as opened:
            opened.write(os.urandom(file.stat().st_size - 4096))
    node.start()
    expect_orders(node, queue, 0, 1500)
    connect(node).queue_purge(queue)
    eventually(lambda: index_files(node), [])


@pytest.mark.parametrize("kind", [{}, QUORUM], ids=["mirrored", "quorum"])
def test_answers_are_complete_after_a_master_kill_and_a_full_restart(trio, connect, kind):
    mirror_everything(trio[0])
    queue = Mirrored(trio, connect(trio[0]), INDEXED | kind)
    ch = connect(queue.youngest)
    fill_orders(ch, queue.name, 800)
    ch.basic_ack(Consumer(ch, queue.name, prefetch=10).take(10)[-1].tag, multiple=True)
    ch.close()
    assert depth(connect(queue.youngest), queue.name) == 790
    positions = [message["position"] for message in page(queue.youngest, "browse_queue", queue.name)["messages"]]
    queue.master.kill()
    expect_orders(queue.youngest, queue.name, 10, 800)
    fill_orders(connect(queue.youngest), queue.name, 100, start=800)
    queue.oldest.stop()
    queue.youngest.stop()
    start_all(trio)
    wait_until(lambda: queue.master.try_ctl("browse_queue", queue.name).returncode == 0, "a master")
    expect_orders(queue.master, queue.name, 10, 900)
    assert [message["position"] for message in page(queue.master, "browse_queue", queue.name)["messages"]] == positions


def test_a_stream_is_browsed_and_searched_by_offset(site, ch):
    stream = site.queue(INDEXED | STREAM | {"x-max-length-bytes": 1000, "x-stream-max-segment-size-bytes": 1})
    assert browse(site, stream) == []
    publish(ch, stream, "dropped".ljust(2000), headers={"order": 1})
    for n in range(1, 6):
        publish(ch, stream, str(n), headers={"order": n % 2})
    eventually(lambda: [message["position"] for message in browse(site, stream, "--count", 2)], numbered(5, 1))
    Reader(ch, stream, "first", group="workers").read(5)
    assert payloads(browse(site, stream, "--from", 4)) == ["4", "5"]
    assert browse(site, stream, "--from", 2 ** 64 - 1) == []
    assert find(site, stream, "--key", "1", "--count", 2) == ["1", "3", "5"]


def test_a_stream_keeps_its_answers_across_a_master_kill_and_a_full_restart(trio, connect):
    stream = Mirrored(trio, connect(trio[0]), INDEXED | STREAM)
    fill_orders(connect(stream.youngest), stream.name, 800)
    stream.master.kill()
    expect_orders(stream.youngest, stream.name, 0, 800)
    fill_orders(connect(stream.youngest), stream.name, 100, start=800)
    stream.oldest.kill()
    stream.youngest.kill()
    start_all(trio)
    wait_until(lambda: stream.master.try_ctl("browse_queue", stream.name).returncode == 0, "a master")
    expect_orders(stream.master, stream.name, 0, 900)
    seen = page(stream.master, "browse_queue", stream.name, "--from", 790)["messages"]
    assert [message["position"] for message in seen] == payloads(seen) == numbered(20, 790)


def test_http_gives_the_same_pages_to_those_who_may_read(site, ch):
    queue, api = site.queue(INDEXED, name="<b>a/b ü</b>"), api_of(site.node)
    publish(ch, queue, "a", "b", "c", message_id="a&b ü", headers={"order": 1234})
    base = path("queues", site.vhost, queue)
    first = api.get(base + "/messages?count=2&truncate=10")
    assert first == page(site.node, "browse_queue", queue, "--count", 2, vhost=site.vhost)
    assert payloads(api.get(f"{base}/lookup?key=1234&from={first['next']}")["messages"]) == ["c"]
    assert payloads(api.get(base + "/lookup?message-id=a%26b%20%C3%BC")["messages"]) == ["a", "b", "c"]
    assert [api.call("GET", base + rest).status for rest in ("/lookup", "/messages?count=0", "x/messages")] == [
        400, 400, 404]

    user = unique("writer")
    api.ok("PUT", path("users", user), {"password": "guest", "tags": "management"})
    api.ok("PUT", path("permissions", site.vhost, user), {"configure": ".*", "write": ".*", "read": "^other$"})
    for rest in "/messages", "/lookup?key=1234":
        assert api.as_user(user).call("GET", base + rest).status == 401
    api.ok("DELETE", path("users", user))


def test_a_master_without_a_majority_does_not_answer(trio, connect):
    mirror_everything(trio[0])
    queue = Mirrored(trio, connect(trio[0]), INDEXED)
    queue.oldest.kill()
    queue.youngest.kill()
    target = path("queues", "/", queue.name) + "/lookup?key=1"
    eventually(lambda: api_of(queue.master).call("GET", target).status, 503)


def test_a_queue_whose_only_copy_is_down_is_refused(trio, connect):
    queue = declare(connect(trio[0]), INDEXED)
    trio[0].kill()
    assert "is down" in trio[1].refusal("find_messages", queue, "--key", "1")


def test_the_example_in_the_manual(node, connect):
    run_example("look-up.md", connect(node))
    for line in re.findall(r"^warrenctl .*", (ROOT / "docs/look-up.md").read_text(), re.MULTILINE):
        command, _, comment = line.partition("#")
        shown = re.findall(r"^  Body +(.*)$", node.ctl(*shlex.split(command)[1:]), re.MULTILINE)
        assert shown == re.findall(r'"(.*?)"', comment)
    assert shown == ["1234 placed"]
