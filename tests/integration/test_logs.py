"""What a node logs, and what it keeps out of its log."""

import contextlib
import json
import os
import re

import pika
import pytest
from pika import spec
from support.client import NOT_FOUND, declare, drop, publish, refused
from support.metrics import scrape
from support.waiting import wait_until
from support.web import api_of
from support.wire import method

LINE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \[(debug|info|warning|error)\] (.*)")
HOSTILE = b'a\n2030-01-01T00:00:00.000Z [error] forged"\\\x1b[2J\xff\xe2\x80\xae\xc3\xbc'


def events(node):
    """Each line as "LEVEL TEXT", with CLIENT for a connection's addresses."""
    text = re.sub(r"[\d.]+:\d+ -> [\d.]+:\d+", "CLIENT", node.log_file.read_bytes().decode())
    return [" ".join(LINE.fullmatch(line).groups()) for line in text.split("\n")[:-1]]


def expect_events(node, *expected):
    wait_until(lambda: expected[-1] in events(node), expected[-1])
    assert [event for event in events(node) if event in expected] == list(expected)


def fail_logins(node, dial, user, count=1):
    for _ in range(count):
        wire = dial(node)
        wire.greet()
        wire.start_ok(response=b"\0" + user + b"\0secret-typo")
        wire.rest()
        wire.close()


def fail_channels(wire, count):
    for _ in range(count):
        wire.send(method(spec.Queue.Declare(queue="missing" * 30, passive=True)))
        wire.expect_close(NOT_FOUND, channel=1)
        wire.send(method(spec.Channel.CloseOk()))
        wire.call(spec.Channel.Open())


def test_clients_leave_a_line_for_each_event(node, connect):
    ch = connect(node, client_properties={"connection_name": "billing"})
    ch.exchange_declare("x", durable=True)
    declare(ch, name="q")
    ch.queue_bind("q", "x", "k")
    declare(ch, name="fleeting", durable=False)
    declare(ch, {"x-expires": 1}, name="brief")
    publish(ch, "q", "a", "b")
    with refused(ch, NOT_FOUND) as spare:
        spare.queue_purge("missing")
    ch.queue_purge("q")
    ch.queue_unbind("q", "x", "k")
    ch.queue_delete("q")
    ch.exchange_delete("x")
    ch.connection.close()
    by_guest = "info user 'guest' on CLIENT {} in vhost '/'".format
    expect_events(node, "info queue 'brief' in vhost '/' has expired unused, with 0 messages")
    expect_events(
        node, "info AMQP connection CLIENT opened by user 'guest' in vhost '/', named 'billing'",
        by_guest("declared exchange 'x'"), by_guest("declared queue 'q'"),
        by_guest("added the binding of queue 'q' to exchange 'x' with key 'k'"),
        "warning closing channel 2 of AMQP connection CLIENT of user 'guest': "
        "NOT_FOUND - no queue 'missing' in vhost '/'",
        by_guest("purged queue 'q' with 2 messages"),
        by_guest("removed the binding of queue 'q' to exchange 'x' with key 'k'"),
        by_guest("deleted queue 'q' with 0 messages"), by_guest("deleted exchange 'x'"),
        "info closing AMQP connection CLIENT of user 'guest': the client closed it")
    assert "fleeting" not in node.log()
    drop(connect(node).connection)
    wait_until(lambda: "warning closing AMQP connection CLIENT of user 'guest': " in events(node)[-1], "the loss")


def test_changes_name_who_made_them_and_no_secret(node, connect):
    api = api_of(node)
    node.ctl("add_user", "ann", "secret-one")
    node.ctl("change_password", "ann", "secret-two")
    node.ctl("list_users")
    api.ok("PUT", "/api/users/bob", {"password": "secret-three", "tags": "monitoring"})
    api.ok("POST", "/api/definitions", {"users": [{"name": "eve", "password": "secret-four", "tags": []}]})
    api.call("PUT", "/api/global-parameters/link", {"value": {"uri": "amqp://a:secret-five@localhost"}})
    api.ok("PUT", "/api/policies/%2F/short", {"pattern": "^a", "definition": {"max-length": 1}})
    api.get("/api/users")
    api.ok("PUT", "/api/queues/%2F/q", {"durable": True})
    expect_events(node, "info user 'guest' from 127.0.0.1 declared queue 'q' in vhost '/'")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(node, user="ann", password="secret-one")
    assert api.as_user("ann", "secret-six").call("GET", "/api/overview").status == 401
    changes = [event for event in events(node) if " ran " in event]
    assert changes[:2] == [f'info a holder of the cookie at 127.0.0.1 ran {verb} username="ann"'
                           for verb in ("add_user", "change_password")]
    assert [event.startswith("info user 'guest' from 127.0.0.1 ran ") for event in changes[2:]] == [True] * 4
    assert 'name="short" pattern="^a" definition={"max-length":1}' in changes[-1]
    assert [event.split()[:2] for event in events(node) if "user 'ann' - invalid credentials" in event] == [
        ["warning", "AMQP"], ["warning", "HTTP"]]
    assert "secret" not in node.log()


def test_names_cannot_forge_a_line(node, dial):
    fail_logins(node, dial, HOSTILE)
    [event] = [event for event in events(node) if "forged" in event]
    assert r"""'a\x0a2030-01-01T00:00:00.000Z [error] forged"\\x1b[2J\xff\u202eü'""" in event


def test_json_lines_and_levels(lab, dial, connect):
    node = lab.node({"log.console.formatter": "json", "log.connection.level": "warning"})
    declare(connect(node), name="hidden", durable=False)
    fail_logins(node, dial, HOSTILE)
    node.ctl("set_log_level", "debug")
    declare(connect(node), name="shown", durable=False)
    node.ctl("set_log_level", "none")
    fail_logins(node, dial, b"unheard")
    assert "must be one of debug, info" in node.refusal("set_log_level", "loud", status=64)
    lines = [json.loads(line) for line in node.log_file.read_bytes().splitlines()]
    assert lines[-1]["msg"].endswith('ran set_log_level level="none"')
    assert {tuple(line) for line in lines} == {("time", "level", "msg")}
    assert [line["level"] for line in lines if HOSTILE.decode(errors="backslashreplace") in line["msg"]] == ["warning"]
    assert [line["level"] for line in lines if re.search("hidden|shown|unheard|opened", line["msg"])] == ["debug"]


def test_flood_of_errors_is_bounded_and_hides_nothing_else(node, dial):
    fail_channels(dial(node).open(), 1500)
    fail_logins(node, dial, b"intruder")
    node.stop()
    written = sum("NOT_FOUND" in event for event in events(node))
    left_out = sum(map(int, re.findall(r"left out (\d+) lines about clients' errors", node.log())))
    assert left_out > 0 and written + left_out == 1500
    assert "intruder" in node.log()


def test_log_that_nobody_reads_does_not_stall_the_node(lab, dial, connect):
    node = lab.node(start=False)
    pipe = node.dir / "pipe"
    os.mkfifo(pipe)
    node.wrapper = ["sh", "-c", 'exec "$@" 2>"$0"', pipe]
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        node.start()
        fail_channels(dial(node).open(), 400)
        dropped = scrape(node)("warren_log_lines_dropped_total")
        text = reader.readall()
        assert dropped > 0 and text.endswith(b"\n") and text.count(b"NOT_FOUND") + dropped == 400
        connect(node)
        assert f"dropped {dropped:.0f} lines" in reader.readall().decode()
        fail_channels(dial(node).open(), 100)
        with contextlib.suppress(BlockingIOError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as filler:
            filler.write(bytes(1 << 20))
        node.stop()


def test_every_node_tells_how_the_cluster_changes(trio):
    first, second, third = trio
    third.kill()
    for node in first, second:
        expect_events(node, f"info {third.name} is a member of the cluster, as a disk node",
                      f"info {third.name} is down")
    third.start()
    assert "the last stop was not clean" in third.log()
    third.ctl("leave_cluster")
    for node in first, second:
        expect_events(node, f"info {third.name} is no longer a member of the cluster")
        assert events(node).count(f"info {third.name} is up") == 2
    assert f"info {first.name} leads the cluster" in events(second)
    assert "no longer a member" not in third.log()
