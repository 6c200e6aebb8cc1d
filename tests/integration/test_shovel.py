"""Shovels, within a cluster and to and from another broker."""

import json
import socket

import pytest
from support.bulk import pour
from support.client import (QUORUM, Consumer, bodies, consumer_count, declare, declare_exchange, depth, drain, exists,
                            fill, get, numbered, publish, unique)
from support.far import collect, define, pour_confirmed, self_signed, wait_for_row
from support.manual import run_shell_example
from support.nodes import HOST
from support.waiting import QUIET_S, eventually, wait_until
from support.web import api_of, path

HERE = "amqp://"


def shovel(node, name="s", src_uri=HERE, dest_uri=HERE, **definition):
    define(node, "shovel", name, {"src_uri": src_uri, "dest_uri": dest_uri} | definition)


def status(node, **wanted):
    return wait_for_row(node, "shovel_status", **wanted)


@pytest.fixture(params=["in", "out", "within", "past"])
def ends(request, node, far):
    """The source and the destination, each as a broker and the URI by which `node` reaches it."""
    here, there = (node, HERE), (far, far.url())
    return {"in": (there, here), "out": (here, there), "within": (here, here), "past": (there, there)}[request.param]


def test_messages_arrive_whole_and_in_order(node, ends, connect):
    (source, src_uri), (destination, dest_uri) = ends
    out, into = connect(source), connect(destination)
    queue, target = declare(out), unique("made")
    sent = ["", "x" * 3_000_000, *numbered(3000)]
    fill(out, queue, sent, content_type="text/plain", priority=3, headers={"k": [1, {"a": "ü"}]})
    shovel(node, src_uri=src_uri, src_queue=queue, dest_uri=dest_uri, dest_queue=target, src_prefetch_count=100)
    status(node, state="running")
    received = Consumer(into, target, auto_ack=True).take_only(len(sent))
    assert bodies(received) == sent
    properties = received[-1].properties
    assert (properties.content_type, properties.priority, properties.delivery_mode) == ("text/plain", 3, 2)
    assert properties.headers == {"k": [1, {"a": "ü"}]}
    status(node, forwarded=str(len(sent)))
    node.ctl("clear_parameter", "shovel", "s")
    eventually(lambda: consumer_count(out, queue), 0)
    assert depth(out, queue) == 0


def test_refused_messages_wait_in_the_shovel_without_counting_as_deliveries(node, ends, connect):
    (source, src_uri), (destination, dest_uri) = ends
    out, into = connect(source), connect(destination)
    queue = declare(out, QUORUM | {"x-delivery-limit": 0})
    target = declare(into, {"x-max-length": 20, "x-overflow": "reject-publish"})
    fill(out, queue, numbered(50))
    shovel(node, src_uri=src_uri, src_queue=queue, dest_uri=dest_uri, dest_queue=target)
    eventually(lambda: node.ctl_json("shovel_status", "blocked_status"), [{"blocked_status": "blocked"}])
    assert sorted(bodies(Consumer(into, target, auto_ack=True).take_only(50)), key=int) == numbered(50)


@pytest.mark.unsanitized  # It has three seconds to finish.
def test_shovel_without_acks_loses_nothing_when_it_is_deleted(node, ends, connect):
    (source, src_uri), (destination, dest_uri) = ends
    out, into = connect(source), connect(destination)
    queue, target, count = declare(out), declare(into), 300
    pour(out, queue, count)
    destination.ctl("set_vm_memory_high_watermark", "0")
    shovel(node, src_uri=src_uri, src_queue=queue, dest_uri=dest_uri, dest_queue=target, ack_mode="no-ack")
    eventually(lambda: node.ctl_json("shovel_status", "blocked_status"), [{"blocked_status": "blocked"}])
    node.ctl("delete_shovel", "s")
    destination.ctl("set_vm_memory_high_watermark", "0.4")
    eventually(lambda: node.ctl_json("shovel_status"), [])
    eventually(lambda: depth(out, queue) + depth(into, target), count)


def test_destination_queue_that_is_deleted_swallows_nothing(node, ends, connect):
    (source, src_uri), (destination, dest_uri) = ends
    out, into = connect(source), connect(destination)
    queue, target = declare(out), declare(into)
    shovel(node, src_uri=src_uri, src_queue=queue, dest_uri=dest_uri, dest_queue=target, dest_predeclared=True)
    status(node, state="running")
    into.queue_delete(target)
    publish(out, queue, "kept")
    status(node, state="terminated", reason=target)
    declare(into, name=target)
    node.ctl("restart_shovel", "s")
    assert get(into, target).body == "kept"


@pytest.mark.parametrize("direction", ["in", "out"])
@pytest.mark.parametrize("victim", ["near", "far"])
def test_no_confirmed_message_is_lost_when_an_end_is_killed(node, far, connect, direction, victim):
    source, destination = (far, node) if direction == "in" else (node, far)
    queue, target = declare(connect(source)), declare(connect(destination))
    sent = pour_confirmed(connect(source), queue, 4000)
    into = connect(destination)
    uris = [HERE if broker is node else far.url() for broker in (source, destination)]
    shovel(node, src_uri=uris[0], src_queue=queue, dest_uri=uris[1], dest_queue=target, src_prefetch_count=2)
    wait_until(lambda: depth(into, target) > 20, "the first messages")
    killed = node if victim == "near" else far
    moved = depth(into, target)
    killed.kill()
    assert moved < len(sent)
    killed.start()
    shovel(node, src_uri=uris[0], src_queue=queue, dest_uri=uris[1], dest_queue=target)
    assert sorted(collect(connect(destination), target, sent), key=int) == sent


def test_shovel_reconnects_by_itself_to_the_next_uri(lab, node, far, connect):
    out, into = connect(far), connect(node)
    queue, target = declare(out), declare(into)
    publish(out, queue, "m")
    shovel(node, src_uri=[f"amqp://{HOST}:{lab.port()}", far.url()], src_queue=queue, dest_queue=target)
    assert get(into, target).body == "m"
    assert "failed at its source" in node.log() and "Connection refused" in node.log()


@pytest.mark.parametrize("leave", ["kill", "drain"])
def test_shovel_moves_when_its_node_goes(trio, far, connect, leave):
    out = connect(far)
    queue, target = declare(out), declare(connect(trio[0]), QUORUM)
    shovel(trio[0], src_uri=far.url(), src_queue=queue, dest_queue=target, src_prefetch_count=5)
    name = status(trio[0], state="running")["node"]
    runner, other, _ = sorted(trio, key=lambda each: each.name != name)
    assert consumer_count(out, queue) == 1
    sent = pour_confirmed(out, queue, 1000)
    runner.kill() if leave == "kill" else runner.ctl("drain")
    publish(out, queue, "last")
    assert set(collect(connect(other), target, [*sent, "last"])) == {*sent, "last"}
    eventually(lambda: [row["node"] != name for row in other.ctl_json("shovel_status")], [True])


@pytest.mark.parametrize("limit, moved", [(7, 7), ("queue-length", 20), (0, 0)])
def test_shovel_deletes_itself_after_its_quota(node, far, connect, limit, moved):
    out, into = connect(far), connect(node)
    queue, target = declare(out), declare(into)
    fill(out, queue, numbered(20))
    shovel(node, src_uri=far.url(), src_queue=queue, dest_queue=target, src_delete_after=limit)
    eventually(lambda: node.ctl_json("list_parameters"), [])
    assert bodies(drain(into, target)) == numbered(moved)
    assert bodies(drain(out, queue)) == numbered(20 - moved, moved)


def test_exchange_source_collects_while_the_shovel_is_away_and_is_cleared_away(node, far, connect):
    out, into = connect(far), connect(node)
    source, exchange, target = declare_exchange(out, "topic"), declare_exchange(into, "topic"), declare(into)
    into.queue_bind(target, exchange, "a.*")
    shovel(node, src_uri=far.url(), src_exchange=source, src_exchange_key="#", dest_exchange=exchange)
    status(node, state="running")
    node.stop()
    publish(out, "a.b", "while away", exchange=source)
    node.start()
    message = get(connect(node), target)
    assert (message.body, message.method.routing_key) == ("while away", "a.b")
    own = f"shovel: {source}/# -> {node.name}:/:s"
    assert exists(out, own)
    node.ctl("delete_shovel", "s")
    eventually(lambda: exists(out, own), False)


@pytest.mark.parametrize("mode", ["on-publish", "no-ack"])
def test_other_ack_modes_and_changes_to_messages(node, far, connect, mode):
    out, into = connect(far), connect(node)
    queue, target = declare(out), declare(into)
    shovel(node, src_uri=far.url(), src_queue=queue, dest_queue=target, ack_mode=mode, add_forward_headers=True,
           dest_add_timestamp_header=True, dest_publish_properties={"delivery_mode": 2, "app_id": "moved"})
    publish(out, queue, "m", delivery_mode=1, type="kept", headers={"x-shovelled": [{"shovel-name": "earlier"}]})
    message = get(into, target)
    properties = message.properties
    assert (properties.delivery_mode, properties.app_id, properties.type) == (2, "moved", "kept")
    assert message.headers["x-shovelled-timestamp"] > 1_700_000_000
    assert message.headers["x-shovelled"] == [
        {"shovelled-by": node.name, "shovel-type": "dynamic", "shovel-name": "s", "shovel-vhost": "/",
         "src-uri": f"amqp://{HOST}:{far.port}", "dest-uri": HERE, "src-queue": queue, "dest-queue": target},
        {"shovel-name": "earlier"}]
    node.ctl("delete_shovel", "s")
    eventually(lambda: consumer_count(out, queue), 0)
    assert depth(out, queue) == 0


def test_alarm_at_the_destination_holds_messages_at_the_source(node, far, connect):
    out, into = connect(far), connect(node)
    queue, target = declare(out), declare(into)
    fill(out, queue, ["x" * 1_000_000] * 30)
    node.ctl("set_disk_free_limit", "1000000GB")
    wait_until(lambda: node.ctl_json("cluster_status")["alarms"], "the alarm")
    shovel(node, src_uri=far.url(), src_queue=queue, dest_queue=target)
    eventually(lambda: node.ctl_json("shovel_status", "blocked_status"), [{"blocked_status": "blocked"}])
    assert node.ctl_json("shovel_status", "pending", "forwarded") == [{"pending": 9, "forwarded": 0}]
    node.ctl("set_disk_free_limit", "1MB")
    eventually(lambda: depth(into, target), 30)


def test_shovel_in_a_circle_leaves_the_node_responsive(node, connect):
    channel = connect(node)
    queue = declare(channel)
    fill(channel, queue, numbered(10), delivery_mode=1)
    shovel(node, src_queue=queue, dest_queue=queue)
    wait_until(lambda: status(node)["forwarded"] > 1000, "many rounds")
    node.ctl("delete_shovel", "s")
    eventually(lambda: consumer_count(channel, queue), 0)
    assert sorted(bodies(drain(channel, queue))) == numbered(10)


def test_tls_verifies_the_peer(lab, node, connect):
    port, (pem, key) = lab.port(), self_signed(lab.dir)
    secure = lab.node({"listeners.ssl.default": port, "ssl_options.certfile": pem, "ssl_options.keyfile": key,
                       "ssl_options.cacertfile": pem, "ssl_options.verify": "verify_peer",
                       "ssl_cert_login_from": "common_name", "auth_mechanisms.1": "EXTERNAL",
                       "auth_mechanisms.2": "PLAIN"})
    uri = f"amqps://{HOST}:{port}"
    publish(connect(secure), declare(connect(secure), name="q"), "m")
    for query, reason in [("", "self-signed"), (f"?cacertfile={pem}&server_name_indication=other", "hostname mismatch"),
                          (f"?cacertfile={lab.dir}", "it is no file")]:
        shovel(node, src_uri=uri + query, src_queue="q", dest_queue="q")
        status(node, state="terminated", reason=reason)
    shovel(node, src_uri=f"{uri}?cacertfile={pem}&certfile={pem}&keyfile={key}&auth_mechanism=external", src_queue="q",
           dest_queue="q")
    status(node, state="running")
    assert get(connect(node), "q").body == "m"


@pytest.mark.unsanitized
def test_shovels_that_connect_together_read_their_authorities_once(lab, node):
    with socket.create_server((HOST, 0)) as mute:
        bundle = lab.dir / "bundle.pem"
        bundle.write_text("".join(self_signed(lab.dir)[0].read_text() for _ in range(25)))
        value = {"src-uri": f"amqps://{HOST}:{mute.getsockname()[1]}?cacertfile={bundle}", "src-queue": "q",
                 "dest-uri": HERE}
        before = node.resident_bytes()
        api_of(node).ok("POST", "/api/definitions", {"parameters": [
            {"component": "shovel", "name": f"s{number}", "value": value} for number in range(100)]})
        eventually(lambda: len(node.ctl_json("shovel_status")), 100)
        assert node.resident_bytes() - before < 100 * 180_000


def test_silent_broker_is_given_up(lab, node):
    frozen = lab.node()
    shovel(node, src_uri=frozen.url() + "?heartbeat=1", src_queue="q", dest_queue="q", reconnect_delay=0)
    status(node, state="running")
    frozen.pause()
    with socket.create_server((HOST, 0)) as mute:
        shovel(node, "mute", src_uri=f"amqp://{HOST}:{mute.getsockname()[1]}?connection_timeout=50", src_queue="q")
        status(node, name="mute", reason="no answer in time")
    status(node, name="s", reason="missed two heartbeats")
    frozen.resume()


def test_passwords_are_shown_nowhere(node, far):
    shovel(node, src_uri=far.url(password="s3cret") + "?password=s3cret", src_queue="q",
           dest_uri="amqp://guest:s3cret@")
    row = status(node, state="terminated")
    assert (row["src_uri"], row["dest_uri"]) == (f"amqp://{HOST}:{far.port}", HERE)
    refusal = node.refusal("set_parameter", "shovel", "t", json.dumps({"src-uri": "amqp://u:s3cret@h:0"}))
    refusal += node.refusal("set_parameter", "shovel", "t", json.dumps(
        {"src-uri": f"amqp://u:my@s3cret@{HOST}", "src-queue": "q", "dest-uri": HERE}))
    assert "write @ as %40" in refusal
    assert "s3cret" not in json.dumps(api_of(node).get("/api/shovels")) + node.log() + refusal


def test_user_in_a_local_uri_has_only_its_permissions(node, connect):
    node.ctl("add_user", "reader", "pw")
    node.ctl("set_permissions", "reader", ".*", "^$", ".*")
    channel = connect(node)
    queue, target = declare(channel), declare(channel)
    publish(channel, queue, "m")
    for uri, reason in [("amqp://reader:wrong@", "password is wrong"), ("amqp://reader:pw@", "refused"),
                        ("amqp:///absent", "vhost absent not found")]:
        shovel(node, src_queue=queue, dest_uri=uri, dest_queue=target)
        status(node, state="terminated", reason=reason)
    channel.connection.sleep(QUIET_S)
    assert depth(channel, target) == 0


def test_policymaker_cannot_shovel_out_of_another_vhost(node):
    node.add_vhost("theirs")
    node.ctl("add_user", "maker", "guest")
    node.ctl("set_user_tags", "maker", "policymaker")
    node.ctl("set_permissions", "maker", ".*", ".*", ".*")
    api = api_of(node, "maker")
    for component, value in [("shovel", {"src-uri": [HERE, "amqp://guest@/theirs"], "src-queue": "q",
                                         "dest-uri": HERE}),
                             ("federation-upstream", {"uri": "amqp:///theirs"}),
                             ("federation-upstream", {"uri": "amqp://guest:guest@/theirs"}),
                             ("federation-upstream-set", [{"upstream": "u", "uri": "amqp:///theirs"}])]:
        reply = api.call("PUT", path("parameters", component, "/", "s"), {"value": value})
        assert reply.status == 400 and "theirs" in reply.json["reason"]
    define(node, "shovel", "hidden", {"src_uri": HERE, "src_queue": "q", "dest_uri": HERE, "dest_queue": "r"}, "theirs")
    api.ok("PUT", path("parameters", "shovel", "/", "s"),
           {"value": {"src-uri": HERE, "src-queue": "q", "dest-uri": HERE, "dest-queue": "r"}})
    eventually(lambda: [(row["name"], row["state"]) for row in api.get("/api/shovels")], [("s", "running")])
    assert api.call("DELETE", path("shovels", "vhost", "theirs", "hidden")).status == 401
    api.ok("DELETE", path("shovels", "vhost", "/", "s", "restart"))
    api.ok("DELETE", path("shovels", "vhost", "/", "s"))
    eventually(lambda: api.get("/api/shovels"), [])


def test_status_needs_more_than_the_management_tag(node):
    node.add_vhost("theirs")
    node.ctl("add_user", "ann", "guest")
    node.ctl("set_permissions", "ann", ".*", ".*", ".*")
    for vhost in ("/", "theirs"):
        define(node, "shovel", "s", {"src_uri": HERE, "src_queue": "q", "dest_uri": HERE, "dest_queue": "r"}, vhost)
    eventually(lambda: len(node.ctl_json("shovel_status")), 2)
    api = api_of(node, "ann")
    node.ctl("set_user_tags", "ann", "management")
    assert [api.call("GET", path(kind)).status for kind in ("shovels", "federation-links")] == [401, 401]
    node.ctl("set_user_tags", "ann", "monitoring")
    assert [row["vhost"] for row in api.get("/api/shovels")] == ["/"]


def test_bad_definitions_are_refused_with_the_cause(local):
    good = {"src-uri": HERE, "src-queue": "q", "dest-uri": HERE}
    for change, cause in [({"src-queue": None}, 'needs "src-queue" or "src-exchange"'),
                          ({"dest-uri": None}, '"dest-uri" is missing'),
                          ({"src-uri": []}, "a URI, or a list"),
                          ({"src-uri": "http://h"}, "starts with amqp://"),
                          ({"src-uri": "amqps://h?verify=maybe"}, "verify_peer or verify_none"),
                          ({"src-uri": "amqps://h?cafile=x"}, "the query may have"),
                          ({"dest-qeue": "q"}, "the nearest is dest-queue"),
                          ({"dest-queue": "q", "dest-exchange": "x"}, "cannot have both"),
                          ({"dest-queue": "q" * 256}, "at most 255 bytes"),
                          ({"dest-protocol": "amqp10", "dest-address": "a"}, "one of amqp091, local"),
                          ({"prefetch-count": 65536}, "from 0 to 65535"),
                          ({"src-queue-args": 1}, "object of arguments"),
                          ({"publish-properties": {"priority": "high"}}, "priority must be an integer"),
                          ({"src-delete-after": 1, "ack-mode": "no-ack"}, "would lose messages")]:
        assert cause in local.node.refusal("set_parameter", "-p", local.vhost, "shovel", "s", json.dumps(good | change))


def test_imported_shovel_that_cannot_run_is_kept_and_says_why(node, tmp_path):
    value = {"src-protocol": "amqp10", "src-uri": "amqp://h", "src-address": "a", "dest-uri": 5}
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps({"parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": value}]}))
    assert "cannot run" in node.try_ctl("import_definitions", file).stderr
    status(node, state="terminated", reason="src-protocol")
    node.ctl("restart_shovel", "s")


def test_example_in_the_manual(node, far, connect):
    out = connect(far)
    fill(out, declare(out, name="orders"), numbered(5))
    run_shell_example("shovel.md", node, {"amqp://user:password@old.example.com": far.url()})
    eventually(lambda: node.ctl_json("list_parameters"), [])
    assert bodies(drain(connect(node), "orders")) == numbered(5)
