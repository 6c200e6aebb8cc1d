"""Federated exchanges and queues."""

import json

import pytest
from support.client import (QUORUM, Consumer, bodies, consumer_count, declare, declare_exchange, depth, drain, exists,
                            fill, get, numbered, publish, unique)
from support.far import collect, define, pour_confirmed, wait_for_row
from support.manual import run_shell_example
from support.nodes import HOST
from support.waiting import QUIET_S, eventually, wait_until
from support.web import api_of, path


def federate(node, uri, pattern="^x-", vhost="/", **upstream):
    define(node, "federation-upstream", "up", {"uri": uri} | upstream, vhost)
    node.ctl("set_policy", "-p", vhost, "federate", pattern, json.dumps({"federation-upstream-set": "all"}))


def running(node, **wanted):
    return wait_for_row(node, "federation_status", status="running", **wanted)


def routed(channel, exchange, key, **properties):
    """Whether the exchange sends this key to any queue. The probe has been as far as a message may go."""
    headers = {"x-received-from": [{}] * 9} | properties.pop("headers", {})
    try:
        publish(channel, key, "probe", exchange=exchange, mandatory=True, headers=headers)
    except Exception as error:
        assert "unroutable" in repr(error).lower()
        return False
    return True


def test_exchange_receives_what_its_bindings_ask_for(node, far, connect):
    up, down = connect(far), connect(node)
    exchange, first, second = declare_exchange(down, "topic"), declare(down), declare(down)
    down.queue_bind(first, exchange, "a.*")
    federate(node, far.url())
    assert running(node)["uri"] == f"amqp://{HOST}:{far.port}"
    publish(up, "a.b", "wanted", exchange=exchange, user_id="guest")
    message = get(down, first)
    assert (message.body, message.method.routing_key, message.properties.user_id) == ("wanted", "a.b", None)
    (stop,) = message.headers["x-received-from"]
    assert stop.pop("cluster-name")
    assert stop == {"uri": f"amqp://{HOST}:{far.port}", "exchange": exchange, "redelivered": False, "vhost": "/"}

    assert not routed(up, exchange, "c")
    for queue in (first, second):
        down.queue_bind(queue, exchange, "c")
    eventually(lambda: routed(up, exchange, "c"), True)
    down.queue_unbind(first, exchange, "c")
    down.queue_unbind(first, exchange, "a.*")
    eventually(lambda: routed(up, exchange, "a.b"), False)
    publish(up, "c", "still wanted", exchange=exchange)
    assert get(down, second).body == "still wanted"
    down.queue_delete(second)
    eventually(lambda: routed(up, exchange, "c"), False)


def test_headers_exchange_under_another_name_with_a_trusted_user(node, far, connect):
    up, down = connect(far), connect(node)
    exchange, source, queue = declare_exchange(down, "headers"), declare_exchange(up, "headers"), declare(down)
    down.queue_bind(queue, exchange, "", {"x-match": "all", "colour": "red"})
    federate(node, far.url(), exchange=source, trust_user_id=True, queue_type="quorum", expires=60000)
    running(node)
    assert not routed(up, source, "", headers={"colour": "blue"})
    publish(up, "", "red", exchange=source, headers={"colour": "red"}, user_id="guest")
    assert get(down, queue).properties.user_id == "guest"


def test_bindings_that_changed_while_the_link_was_down_are_put_right(lab, node, far, connect):
    up, down = connect(far), connect(node)
    exchange, queue = declare_exchange(down), declare(down)
    for key in ("stale", "kept"):
        down.queue_bind(queue, exchange, key)
    federate(node, far.url())
    running(node)
    federate(node, f"amqp://{HOST}:{lab.port()}")
    wait_for_row(node, "federation_status", status="error", error="Connection refused")
    down.queue_unbind(queue, exchange, "stale")
    down.queue_bind(queue, exchange, "new")
    publish(up, "kept", "meanwhile", exchange=exchange)
    federate(node, far.url())
    assert get(down, queue).body == "meanwhile"
    assert [routed(up, exchange, key) for key in ("stale", "kept", "new")] == [False, True, True]


@pytest.mark.parametrize("mode, stays", [("default", False), ("never", True)])
def test_ending_a_link_clears_its_queue_away(node, far, connect, mode, stays):
    up = connect(far)
    exchange = declare_exchange(connect(node))
    federate(node, far.url(), resource_cleanup_mode=mode)
    running(node)
    node.ctl("clear_policy", "federate")
    eventually(lambda: node.ctl_json("federation_status"), [])
    assert exists(up, f"federation: {exchange} -> {node.name}") == stays


@pytest.mark.parametrize("victim", ["near", "far"])
def test_no_confirmed_message_is_lost_when_an_end_is_killed(node, far, connect, victim):
    down = connect(node)
    exchange, queue = declare_exchange(down, "fanout"), declare(down)
    down.queue_bind(queue, exchange)
    federate(node, far.url(), prefetch_count=2)
    running(node)
    node.pause()
    sent = pour_confirmed(connect(far), "", 4000, exchange)
    node.resume()
    moved = wait_until(lambda: depth(down, queue), "the first messages")
    killed = node if victim == "near" else far
    killed.kill()
    assert moved < len(sent)
    killed.start()
    federate(node, far.url())
    assert sorted(collect(connect(node), queue, sent), key=int) == sent


@pytest.mark.parametrize("hops, reached", [(1, [1, 1, 0]), (2, [1, 1, 1]), (9, [1, 1, 1])])
def test_a_ring_carries_a_message_max_hops_far_and_never_round(node, connect, hops, reached):
    names = ["a", "b", "c"]
    for name in names:
        node.add_vhost(name)
    channels = [connect(node, name) for name in names]
    for index, channel in enumerate(channels):
        channel.exchange_declare("x-ring", "fanout")
        channel.queue_bind(declare(channel, name="q"), "x-ring")
        federate(node, f"amqp:///{names[index - 1]}", vhost=names[index], max_hops=hops)
    eventually(lambda: [row["status"] for row in node.ctl_json("federation_status")], ["running"] * 3)
    publish(channels[0], "", "m", exchange="x-ring")
    eventually(lambda: [depth(channel, "q") for channel in channels], reached)
    channels[0].connection.sleep(QUIET_S)
    assert [depth(channel, "q") for channel in channels] == reached


@pytest.mark.parametrize("hops", [1, 2])
def test_a_binding_travels_as_far_as_messages_may(node, connect, hops):
    for name in ("top", "middle"):
        node.add_vhost(name)
    top, middle, bottom = (connect(node, name) for name in ("top", "middle", "/"))
    for channel in (middle, bottom):
        channel.exchange_declare("x-chain")
    bottom.queue_bind(declare(bottom), "x-chain", "key")
    federate(node, "amqp:///middle", max_hops=hops)
    running(node)
    federate(node, "amqp:///top", vhost="middle", max_hops=2)
    running(node, vhost="middle")
    assert routed(middle, "x-chain", "key")
    assert routed(top, "x-chain", "key") == (hops == 2)


def test_sets_choose_upstreams_and_override_their_keys(node, far, connect):
    exchange = declare_exchange(connect(node))
    for name in ("one", "two"):
        define(node, "federation-upstream", name, {"uri": far.url()})
    source = unique("elsewhere")
    node.ctl("set_parameter", "federation-upstream-set", "some",
             json.dumps([{"upstream": "two", "exchange": source}, {"upstream": "absent"}]))
    node.set_policy("p", "^x-", {"federation-upstream-set": "some"})
    link = running(node)
    assert node.ctl_json("federation_status", "exchange", "upstream", "upstream_exchange") == [
        {"exchange": exchange, "upstream": "two", "upstream_exchange": source}]
    api_of(node).ok("DELETE", path("federation-links", "vhost", "/", link["id"], node.name, "restart"))
    eventually(lambda: node.log().count("is running from"), 2)
    node.set_policy("p", "^x-", {"federation-upstream": "one"})
    eventually(lambda: [row["upstream"] for row in api_of(node).get("/api/federation-links")], ["one"])
    assert '"uri" is missing' in node.refusal("set_parameter", "federation-upstream", "bad", "{}")
    assert "must be a list" in node.refusal("set_parameter", "federation-upstream-set", "bad", "{}")


def test_queue_fetches_only_for_waiting_consumers(node, far, connect):
    up, down = connect(far), connect(node)
    queue = declare(down)
    federate(node, far.url(), "^q-")
    running(node)
    fill(up, queue, numbered(500), headers={"CC": ["other"]})
    up.connection.sleep(3 * QUIET_S)
    assert depth(up, queue) == 500
    consumer = Consumer(down, queue, auto_ack=True)
    messages = consumer.take_only(500)
    assert bodies(messages) == numbered(500)
    assert messages[0].headers == {
        "x-original-cc": ["other"], "x-original-exchange": "", "x-original-routing-key": queue,
        "x-received-from": [{"uri": f"amqp://{HOST}:{far.port}", "queue": queue, "redelivered": False,
                             "visit-count": 1}]}
    consumer.cancel()
    eventually(lambda: consumer_count(up, queue), 0)
    publish(up, queue, "stays")
    assert bodies(drain(up, queue)) == ["stays"]


def test_queues_that_federate_each_other_rest_without_consumers(node, connect):
    node.add_vhost("other")
    here, there = connect(node), connect(node, "other")
    queue = declare(there, name=declare(here))
    federate(node, "amqp:///other", "^q-")
    federate(node, "amqp://", "^q-", vhost="other")
    fill(there, queue, numbered(300))
    consumer = Consumer(here, queue, prefetch=1)
    consumer.take(1)
    here.connection.close()
    here = connect(node)
    eventually(lambda: [consumer_count(channel, queue) for channel in (here, there)], [0, 0])
    assert sorted(bodies(Consumer(there, queue, auto_ack=True).take_only(300)), key=int) == numbered(300)


def test_queues_link_follows_the_master(trio, far, connect):
    up, down = connect(far), connect(trio[1])
    queue = declare(connect(trio[0]), QUORUM)
    federate(trio[0], far.url(), "^q-")
    assert running(trio[1])["node"] == trio[0].name
    consumer = Consumer(down, queue, auto_ack=True)
    publish(up, queue, "before")
    assert bodies(consumer.take(1)) == ["before"]
    eventually(lambda: trio[1].ctl_json("federation_status", "forwarded"), [{"forwarded": 1}])
    trio[0].kill()
    publish(up, queue, "after")
    assert bodies(consumer.take(1)) == ["after"]


def test_example_in_the_manual(node, far, connect):
    up, down = connect(far), connect(node)
    down.exchange_declare("events", "fanout")
    down.queue_bind(declare(down, name="q"), "events")
    run_shell_example("federation.md", node, {"amqp://user:password@east.example.com": far.url()})
    running(node)
    publish(up, "", "m", exchange="events")
    assert get(down, "q").body == "m"
