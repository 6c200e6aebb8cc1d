"""Exchanges, bindings, and the policies and limits of a virtual host."""

import json
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from support.client import (ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, bodies, declare, declare_exchange, drain,
                            exists, publish, refused, unique)
from support.waiting import QUIET_S, wait_until


@pytest.fixture
def channel(local):
    return local.channel()


def bound(channel, exchange, key="", arguments=None):
    queue = declare(channel)
    channel.queue_bind(queue, exchange, key, arguments)
    return queue


def received(channel, *queues):
    return [bodies(drain(channel, queue)) for queue in queues]


def exchange_exists(channel, exchange):
    spare = channel.connection.channel()
    try:
        spare.exchange_declare(exchange, passive=True)
    except pika.exceptions.ChannelClosedByBroker as closed:
        assert closed.reply_code == NOT_FOUND
        return False
    spare.close()
    return True


@pytest.mark.parametrize("name, kind", [("amq.direct", "direct"), ("amq.fanout", "fanout"), ("amq.topic", "topic"),
                                        ("amq.headers", "headers"), ("amq.match", "headers")])
def test_standard_exchange_can_be_redeclared_but_not_deleted(channel, name, kind):
    channel.exchange_declare(name, kind, durable=True)
    with refused(channel, ACCESS_REFUSED, f"deletion of system exchange '{name}'") as spare:
        spare.exchange_delete(name)


def test_default_exchange_and_reserved_names_are_protected(channel):
    queue = declare(channel)
    for attempt in (lambda c: c.exchange_declare("", "direct", durable=True), lambda c: c.exchange_delete(""),
                    lambda c: c.exchange_declare("", passive=True), lambda c: c.queue_bind(queue, "", "key"),
                    lambda c: c.queue_unbind(queue, "", queue), lambda c: c.exchange_bind("", "amq.direct"),
                    lambda c: c.exchange_bind("amq.direct", "")):
        with refused(channel, ACCESS_REFUSED, "operation not permitted on the default exchange") as spare:
            attempt(spare)
    with refused(channel, ACCESS_REFUSED, "exchange name 'amq.mine' contains reserved prefix 'amq.*'") as spare:
        spare.exchange_declare("amq.mine")


@pytest.mark.parametrize("change, text", [
    ({"exchange_type": "topic"}, "received 'topic' but current is 'direct'"),
    ({"durable": False}, "received 'false' but current is 'true'"),
    ({"auto_delete": True}, "inequivalent arg 'auto_delete'"),
    ({"internal": True}, "inequivalent arg 'internal'"),
    ({"arguments": {"alternate-exchange": "a"}}, "received the value 'a' of type 'longstr' but current is none")])
def test_inequivalent_redeclare_is_refused(channel, change, text):
    exchange = declare_exchange(channel)
    channel.exchange_declare(exchange, durable=True, arguments={"other": 1})
    with refused(channel, PRECONDITION_FAILED, text) as spare:
        spare.exchange_declare(exchange, **{"durable": True} | change)


@pytest.mark.differs("RabbitMQ 3.10 closes the connection with 503")
def test_unknown_type_is_refused(channel):
    with refused(channel, PRECONDITION_FAILED, "unknown exchange type 'sorting'") as spare:
        spare.exchange_declare(unique("x"), "sorting")


def test_line_breaks_are_dropped_from_names(channel):
    name = unique("x")
    channel.exchange_declare(name + "\r\n")
    assert exchange_exists(channel, name)


def test_binding_needs_both_ends_and_unbinding_neither(channel):
    queue = declare(channel)
    for attempt, text in ((lambda c: c.queue_bind(queue, "gone"), "no exchange 'gone'"),
                          (lambda c: c.queue_bind("gone", "amq.direct"), "no queue 'gone'"),
                          (lambda c: c.exchange_bind("gone", "amq.direct"), "no exchange 'gone'")):
        with refused(channel, NOT_FOUND, text) as spare:
            attempt(spare)
    channel.queue_unbind(queue, "gone", "key")
    channel.queue_unbind("gone", "amq.direct", "key")
    channel.exchange_unbind("gone", "amq.direct", "key")
    assert channel.is_open


def test_direct_and_fanout_reach_each_queue_once(site, ch):
    direct, fanout = declare_exchange(ch), declare_exchange(ch, "fanout")
    one, both = site.queue(), site.queue()
    for exchange in (direct, fanout):
        for queue, key in ((one, "a"), (one, "a"), (both, "a"), (both, "b")):
            ch.queue_bind(queue, exchange, key)
    for key in "abc":
        publish(ch, key, key, exchange=direct)
    publish(ch, "c", "all", exchange=fanout)
    assert received(ch, one, both) == [["a", "all"], ["a", "b", "all"]]


def test_topic_words_may_be_empty(channel):
    keys = ["", ".", "a", "a.", ".a", "a..b", "*"]
    expected = {"": [""], "*": ["a", "*"], "#": keys, "*.*": [".", "a.", ".a"], "a.#": ["a", "a.", "a..b"],
                "a.*.b": ["a..b"], "#.*": keys[1:], "a*": []}
    exchange = declare_exchange(channel, "topic")
    queues = [bound(channel, exchange, pattern) for pattern in expected]
    for key in keys:
        publish(channel, key, key, exchange=exchange)
    assert received(channel, *queues) == list(expected.values())


@pytest.mark.differs("RabbitMQ takes exponential time")
def test_pattern_of_many_hashes_is_matched(channel):
    exchange = declare_exchange(channel, "topic")
    queue = bound(channel, exchange, "#.a." * 63 + "b")
    publish(channel, "a." * 127 + "c", "no", exchange=exchange)
    publish(channel, "a." * 127 + "b", "yes", exchange=exchange)
    assert received(channel, queue) == [["yes"]]


def test_headers_match_by_value_presence_or_not_at_all(channel):
    sent = {"one": {"n": 1}, "text": {"n": "1"}, "both": {"n": 1, "on": True}, "none": None}
    expected = [({"n": 1}, ["one", "both"]), ({"n": None}, ["one", "text", "both"]), ({"n": 1, "on": True}, ["both"]),
                ({"x-match": "any", "n": "1", "on": True}, ["text", "both"]), ({}, list(sent)),
                ({"x-match": "any"}, [])]
    exchange = declare_exchange(channel, "headers")
    queues = [bound(channel, exchange, arguments=arguments) for arguments, _ in expected]
    for body, headers in sent.items():
        publish(channel, "", body, exchange=exchange, headers=headers)
    assert received(channel, *queues) == [matches for _, matches in expected]
    for mode, text in (("most", "Invalid x-match field value"), (1, "Invalid x-match field type")):
        with refused(channel, PRECONDITION_FAILED, text) as spare:
            spare.queue_bind(queues[0], exchange, arguments={"x-match": mode})


def test_arguments_tell_bindings_apart_but_their_order_does_not(channel):
    exchange = declare_exchange(channel)
    queue = bound(channel, exchange, "key", {"a": 1, "b": 2})
    channel.queue_unbind(queue, exchange, "key")
    publish(channel, "key", "bound", exchange=exchange)
    channel.queue_unbind(queue, exchange, "key", {"b": 2, "a": 1})
    publish(channel, "key", "unbound", exchange=exchange)
    assert received(channel, queue) == [["bound"]]


def test_internal_exchange_is_reached_only_through_another(channel):
    front, inner = declare_exchange(channel, "topic"), declare_exchange(channel, "fanout", internal=True)
    queue = bound(channel, inner)
    channel.exchange_bind(inner, front, "in.#")
    channel.exchange_bind(inner, inner)
    publish(channel, "in.x", "in", exchange=front)
    publish(channel, "out.x", "out", exchange=front)
    with refused(channel, ACCESS_REFUSED, "cannot publish to internal exchange") as spare:
        publish(spare, "", "refused", exchange=inner)
    assert received(channel, queue) == [["in"]]


def test_alternates_are_tried_in_turn_and_may_form_a_cycle(channel):
    first, second = unique("x"), unique("x")
    channel.exchange_declare(first, arguments={"alternate-exchange": second})
    channel.exchange_declare(second, arguments={"alternate-exchange": first})
    queues = bound(channel, first, "a"), bound(channel, second, "a"), bound(channel, second, "b")
    for key in "ab":
        publish(channel, key, key, exchange=first, mandatory=True)
    with pytest.raises(pika.exceptions.UnroutableError):
        publish(channel, "c", "c", exchange=first, mandatory=True)
    assert received(channel, *queues) == [["a"], [], ["b"]]


def test_default_exchange_is_no_alternate(channel):
    exchange = declare_exchange(channel, arguments={"alternate-exchange": ""})
    with pytest.raises(pika.exceptions.UnroutableError):
        publish(channel, declare(channel), "a", exchange=exchange, mandatory=True)


def test_policy_names_an_alternate_unless_an_argument_does(local, channel):
    by_policy, by_argument = (declare_exchange(channel, "fanout") for _ in range(2))
    queues = bound(channel, by_policy), bound(channel, by_argument)
    plain, own = declare_exchange(channel), declare_exchange(channel, arguments={"alternate-exchange": by_argument})
    publish(channel, "", "before", exchange=plain)
    local.home.set_policy("ae", f"^({plain}|{own})$", {"alternate-exchange": by_policy}, "-p", local.vhost)
    publish(channel, "", "plain", exchange=plain)
    publish(channel, "", "own", exchange=own)
    local.ctl("clear_policy", "ae")
    publish(channel, "", "after", exchange=plain)
    assert received(channel, *queues) == [["plain"], ["own"]]


@pytest.mark.parametrize("name", ["CC", "BCC"])
def test_copy_header_must_be_an_array(channel, name):
    with refused(channel, PRECONDITION_FAILED, "unacceptable_type_in_header") as spare:
        publish(spare, "key", "body", headers={name: "other"})


def test_deleted_exchange_takes_its_bindings_along(channel):
    front, exchange = declare_exchange(channel, "fanout"), declare_exchange(channel, "fanout")
    queue = bound(channel, exchange)
    channel.exchange_bind(exchange, front)
    publish(channel, "", "first", exchange=exchange)
    with refused(channel, PRECONDITION_FAILED, "in use") as spare:
        spare.exchange_delete(exchange, if_unused=True)
    channel.exchange_delete(exchange)
    channel.exchange_delete(front, if_unused=True)
    channel.exchange_declare(exchange, "fanout")
    publish(channel, "", "second", exchange=exchange)
    assert received(channel, queue) == [["first"]]


def test_auto_delete_exchange_goes_with_its_last_binding(channel):
    exchange = declare_exchange(channel, auto_delete=True)
    first, last = bound(channel, exchange, "key"), bound(channel, exchange, "key")
    channel.queue_delete(first)
    assert exchange_exists(channel, exchange)
    channel.queue_unbind(last, exchange, "key")
    assert not exchange_exists(channel, exchange)


def test_nodes_that_declare_the_same_things_at_once_agree(local):
    names = [unique("race") for _ in range(20)]
    channels = [local.channel(node) for node in local.nodes]

    def define(channel):
        for name in names:
            channel.exchange_declare(name, "fanout", durable=True)
            channel.queue_declare(name, durable=True)
            channel.queue_bind(name, name)
            publish(channel, "", name, exchange=name, mandatory=True)

    with ThreadPoolExecutor(len(channels)) as pool:
        list(pool.map(define, channels))
    assert received(channels[0], *names) == [[name] * len(channels) for name in names]


@pytest.mark.parametrize("definition, text", [
    ({"colour": "red"}, "not recognised policy settings"), ({"message-ttl": -1}, "not a valid message TTL"),
    ({"overflow": "spill"}, "not a valid overflow value"), ({}, "no policy provided")])
def test_invalid_policy_is_refused(local, definition, text):
    done = local.home.try_ctl("set_policy", "-p", local.vhost, "bad", ".*", json.dumps(definition))
    assert done.returncode != 0
    assert text in done.stderr


def test_queue_limit_holds_across_nodes(local):
    vhost = unique("limited")
    local.home.add_vhost(vhost)
    local.home.ctl("set_vhost_limits", "-p", vhost, '{"max-queues": 2}')
    near, far = (local.connections(node, vhost) for node in (local.nodes[0], local.nodes[-1]))
    first, _ = declare(near), declare(far)
    with refused(far, PRECONDITION_FAILED, f"queue limit in vhost '{vhost}' (2) is reached") as spare:
        declare(spare)
    declare(far, name=first)
    near.queue_delete(first)
    assert exists(near, declare(far))


def test_connection_limit_counts_earlier_connections_on_every_node(local):
    vhost = unique("limited")
    local.home.add_vhost(vhost)

    def admitted():
        try:
            return local.connections(local.nodes[-1], vhost)
        except pika.exceptions.ProbableAccessDeniedError as error:
            assert "connection limit (2) is reached" in str(error)
            return None

    earlier = local.connections(local.home, vhost)
    local.home.ctl("set_vhost_limits", "-p", vhost, '{"max-connections": 2}')
    declare(earlier)  # Its node counted it before this commit.
    assert admitted()
    assert not admitted()
    earlier.connection.close()
    wait_until(admitted, "room for a connection")


def test_redeclare_waits_for_a_lagging_node_as_the_declare_does(trio, connect):
    first, second, watcher = (connect(trio[0]) for _ in range(3))
    exchange, answered = unique("x"), []
    trio[2].pause()
    first._impl.exchange_declare(exchange, callback=lambda _: answered.append("declare"))
    first.connection.process_data_events()
    wait_until(lambda: exchange_exists(watcher, exchange), "the exchange")
    second.exchange_declare(exchange)
    first.connection.sleep(QUIET_S)
    trio[2].resume()
    assert answered == ["declare"]


def test_node_without_a_majority_nacks_what_it_cannot_route(trio, connect):
    channel = connect(trio[0])
    queue = declare(channel)
    for node in trio[1:]:
        node.kill()

    def nacked():
        try:
            publish(channel, "nowhere", "lost")
        except pika.exceptions.NackError:
            return True
        return False

    wait_until(nacked, "the lease to lapse")
    publish(channel, queue, "kept")
    assert received(channel, queue) == [["kept"]]
