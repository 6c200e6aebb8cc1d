"""The x-delayed-message exchange. Against RabbitMQ, these need the rabbitmq_delayed_message_exchange plug-in."""

import decimal
import json
import random
import time

import pytest
from support.bulk import MB, consume_in_order, pour
from support.client import (NO_ROUTE, NOT_FOUND, PRECONDITION_FAILED, QUORUM, TRANSIENT, Consumer, Pipeline, bodies,
                            declare, declare_exchange, depth, drain, fill, get, numbered, publish, refused)
from support.manual import run_example
from support.mirrors import wait_for_copies
from support.nodes import BUILD, run, start_all
from support.waiting import QUIET_S, eventually
from support.web import api_of

DELAYED = "x-delayed-message"
HOUR = {"x-delay": 3_600_000}
differs = pytest.mark.differs("the plug-in behaves otherwise")


def delayed(channel, queue=None, kind="fanout", key="", arguments=(), **flags):
    exchange = declare_exchange(channel, DELAYED, {"x-delayed-type": kind} | dict(arguments), **flags)
    if queue:
        channel.queue_bind(queue, exchange, key)
    return exchange


def pending(node, exchange, vhost="/"):
    rows = node.ctl_json("list_exchanges", "-p", vhost, "name", "messages_delayed")
    return {row["name"]: row["messages_delayed"] for row in rows}[exchange]


def test_messages_arrive_by_their_time_and_never_early(site, ch):
    queue = site.queue()
    exchange, consumer, pipeline = delayed(ch, queue), Consumer(site.channel(), queue, auto_ack=True), Pipeline(ch)
    start = time.time()
    for delay in 900, 100, 500:
        payloads = [f"{delay} {n}" for n in range(3)]
        pipeline.publish("k", *payloads, exchange=exchange, headers={"x-delay": delay, "a": 1})
    for expected in [f"{delay} {n}" for delay in (100, 500, 900) for n in range(3)]:
        [message] = consumer.take(1)
        delay = int(expected.split()[0])
        assert time.time() - start >= delay / 1000
        assert (message.body, message.headers) == (expected, {"x-delay": -delay, "a": 1})
        assert (message.method.exchange, message.method.routing_key, message.redelivered) == (exchange, "k", False)


def test_equal_delays_keep_their_order_under_load(local):
    flags = "--delay 5 -C 20000 -r 100000 -s 2k -a --json --quiet"
    done = run(BUILD / "warren-perf", "--uri", local.url, *flags.split())
    summary = json.loads(done.stdout)
    assert (summary["received"], summary["duplicated"], summary["out_of_order"]) == (20000, 0, 0)


def test_what_is_no_positive_number_is_routed_at_once(local):
    ch, queue = local.channel(), local.queue()
    exchange = delayed(ch, queue)
    sent = [{}] + [{"x-delay": delay} for delay in (0, -5000, "-5000", "soon", "", True, None, [5000])]
    for headers in sent:
        publish(ch, "", "a", exchange=exchange, headers=headers)
    assert [message.headers for message in drain(ch, queue)] == sent


@pytest.mark.parametrize("delay", ["150", b"150", decimal.Decimal("150.7")], ids=["text", "bytes", "decimal"])
def test_delay_may_be_of_another_type(local, delay):
    ch, queue = local.channel(), local.queue()
    exchange, start = delayed(ch, queue), time.time()
    publish(ch, "", "a", exchange=exchange, headers={"x-delay": delay})
    assert get(ch, queue).headers == {"x-delay": -150}
    assert time.time() - start >= 0.15


@pytest.mark.parametrize("kind, key, arguments", [("direct", "a.b", None), ("topic", "*.b", None),
                                                  ("headers", "", {"h": 1}), ("x-consistent-hash", "1", None)])
def test_bindings_count_when_the_message_is_due(local, kind, key, arguments):
    ch, early, late = local.channel(confirm=False), local.queue(), local.queue()
    exchange = delayed(ch, kind=kind)
    ch.queue_bind(early, exchange, key, arguments)
    publish(ch, "a.b", "a", exchange=exchange, headers={"x-delay": 1000, "h": 1})
    ch.queue_bind(late, exchange, key, arguments)
    ch.queue_unbind(early, exchange, key, arguments)
    assert (get(ch, late).body, depth(ch, early)) == ("a", 0)


def test_other_exchanges_and_dead_letters_reach_it_and_it_delays_once(local):
    ch, queue = local.channel(), local.queue()
    front, first, second = declare_exchange(ch, "fanout"), delayed(ch), delayed(ch, queue)
    ch.exchange_bind(first, front)
    ch.exchange_bind(second, first)
    publish(ch, "", "bound", exchange=front, headers={"x-delay": 50})
    message = get(ch, queue, auto_ack=True)
    assert (message.method.exchange, message.headers) == (front, {"x-delay": -50})
    publish(ch, local.queue({"x-message-ttl": 0, "x-dead-letter-exchange": first}), "dead", headers={"x-delay": 50})
    assert get(ch, queue).headers["x-delay"] == -50


def test_retry_may_return_to_the_queue_in_which_it_expired(local):
    ch, queue = local.channel(), local.queue()
    history = [{"queue": queue, "reason": "expired", "count": 1}]
    publish(ch, "", "again", exchange=delayed(ch, queue), headers={"x-delay": 10, "x-death": history})
    assert get(ch, queue).body == "again"


def test_expiration_starts_in_the_queue_and_blind_copies_are_kept(local):
    ch, queue = local.channel(), local.queue()
    consumer = Consumer(local.channel(), queue)
    exchange = delayed(ch, queue, "direct", "blind")
    publish(ch, "other", "a", exchange=exchange, expiration="50", headers={"x-delay": 200, "BCC": ["blind"]})
    assert bodies(consumer.take(1)) == ["a"]


@differs
def test_only_undelayed_messages_are_returned_or_go_to_the_alternate_at_once(local):
    ch, spare = local.channel(), local.queue()
    pipeline, exchange, alternate = Pipeline(ch), delayed(ch), declare_exchange(ch, "fanout")
    pipeline.publish("", "later", exchange=exchange, mandatory=True, headers=HOUR)
    pipeline.publish("", "now", exchange=exchange, mandatory=True)
    pipeline.settle()
    assert [(message.body, message.method.reply_code) for message in pipeline.returned] == [("now", NO_ROUTE)]
    ch.queue_bind(spare, alternate)
    publish(ch, "", "a", exchange=delayed(ch, arguments={"alternate-exchange": alternate}), headers={"x-delay": 50})
    assert get(ch, spare).headers == {"x-delay": -50}


def test_bad_declarations_are_refused(local):
    ch = local.channel()
    for arguments in {}, {"x-delayed-type": 1}, {"x-delayed-type": "other"}, {"x-delayed-type": DELAYED}:
        with refused(ch, PRECONDITION_FAILED, "x-delayed-type") as spare:
            declare_exchange(spare, DELAYED, arguments)
    with refused(ch, PRECONDITION_FAILED, "must be an integer") as spare:
        delayed(spare, local.queue(), "x-consistent-hash", "key")
    with refused(ch, PRECONDITION_FAILED) as spare:
        declare(spare, {"x-queue-type": DELAYED})


@differs
def test_pending_messages_are_counted_and_go_with_the_exchange(site, ch):
    queue = site.queue()
    exchange = delayed(site.channel(site.home), queue, auto_delete=True)
    fill(ch, "", numbered(5), exchange=exchange, headers={"x-delay": 2 ** 62})
    assert pending(site.node, exchange, site.vhost) == 5
    for delete in lambda: ch.exchange_delete(exchange), lambda: ch.queue_unbind(queue, exchange, ""):
        publish(ch, "", "a", exchange=exchange, headers=HOUR)
        delete()
        ch.exchange_declare(exchange, DELAYED, durable=True, auto_delete=True, arguments={"x-delayed-type": "fanout"})
        ch.queue_bind(queue, exchange, "")
        assert pending(site.node, exchange, site.vhost) == 0


def test_it_is_no_queue_to_clients_policies_or_limits(node, connect):
    ch = connect(node)
    node.set_policy("all", ".*", {"max-length": 1, "message-ttl": 1, "expires": 1})
    node.ctl("set_vhost_limits", '{"max-queues": 1}')
    exchange = delayed(ch)
    fill(ch, "", numbered(3), exchange=exchange, headers=HOUR)
    with refused(ch, NOT_FOUND) as spare:
        spare.queue_declare(exchange, passive=True)
    assert node.ctl_json("list_queues") == []
    declare(ch, name=exchange)
    ch.queue_delete(exchange)
    assert pending(node, exchange) == 3


def test_api_counts_them_and_definitions_carry_the_exchange(lab, connect):
    old, new = lab.node(), lab.node()
    ch = connect(old)
    exchange = delayed(ch, declare(ch), "x-consistent-hash", "2")
    publish(ch, "", "a", "b", exchange=exchange, headers=HOUR)
    assert api_of(old).get(f"/api/exchanges/%2F/{exchange}")["messages_delayed"] == 2
    assert "messages_delayed" not in api_of(old).get("/api/exchanges/%2F/amq.direct")
    assert api_of(old).get("/api/overview")["object_totals"]["queues"] == len(api_of(old).get("/api/queues")) == 1
    old.ctl("export_definitions", lab.dir / "definitions.json")
    new.ctl("import_definitions", lab.dir / "definitions.json")
    publish(connect(new), "", "c", exchange=exchange, headers=HOUR)
    assert pending(new, exchange) == 1


@differs
def test_message_is_kept_until_its_target_accepts_it(local):
    ch, queue = local.channel(), local.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    exchange = delayed(ch, queue)
    publish(ch, "", "first", "second", exchange=exchange, headers={"x-delay": 1})
    eventually(lambda: (depth(ch, queue), pending(local.node, exchange, local.vhost)), (1, 1))
    assert [get(ch, queue, auto_ack=True).body for _ in range(2)] == ["first", "second"]


@differs
def test_target_that_refuses_holds_up_no_other_and_gets_them_in_order(site, ch):
    full, other = site.queue(), site.queue()
    site.node.set_policy("full", f"^{full}$", {"max-length": 0, "overflow": "reject-publish"}, "-p", site.vhost)
    exchange = delayed(ch, full)
    ch.queue_bind(other, exchange)
    pour(ch, "", 100, exchange=exchange, headers={"x-delay": 1})
    consume_in_order(ch, other, 100)
    assert pending(site.node, exchange, site.vhost) == 100
    site.node.ctl("clear_policy", "-p", site.vhost, "full")
    consume_in_order(ch, full, 100)
    eventually(lambda: pending(site.node, exchange, site.vhost), 0)
    assert depth(ch, other) == 0


@differs
def test_message_that_can_never_fit_holds_up_no_smaller_one(local):
    ch, queue = local.channel(), local.queue({"x-max-length-bytes": 10, "x-overflow": "reject-publish"})
    publish(ch, "", "far too large", "small", exchange=delayed(ch, queue), headers={"x-delay": 1})
    assert get(ch, queue).body == "small"


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_restart_keeps_them_and_sends_what_fell_due(node, connect, fault):
    ch = connect(node)
    queue = declare(ch)
    exchange, passing = delayed(ch, queue), delayed(ch, queue, durable=False)
    fill(ch, "", numbered(300), exchange=exchange, headers={"x-delay": 1500}, delivery_mode=TRANSIENT)
    publish(ch, "", "later", exchange=exchange, headers=HOUR)
    publish(ch, "", "never", exchange=passing, headers={"x-delay": 1500})
    getattr(node, fault)()
    time.sleep(1.5)
    node.start()
    assert bodies(Consumer(connect(node), queue, auto_ack=True).take_only(300)) == numbered(300)
    assert pending(node, exchange) == 1


def test_they_survive_a_master_kill_and_a_restart_of_the_cluster(trio, connect):
    ch = connect(trio[0])
    queue = declare(ch, QUORUM)
    exchange = delayed(ch, queue)
    wait_for_copies(trio, queue, 3)
    pipeline, consumer = Pipeline(connect(trio[1])), Consumer(connect(trio[2]), queue, auto_ack=True)
    due, dice = {}, random.Random(1)
    for body in numbered(200):
        delay = dice.randrange(2000, 4500)
        due[body] = time.time() + delay / 1000
        pipeline.publish("", body, exchange=exchange, headers={"x-delay": delay})
    pipeline.publish("", "later", exchange=exchange, headers=HOUR)
    trio[0].kill()
    pipeline.settle()
    assert pipeline.nacked == []
    while due:
        assert due.pop(consumer.take(1)[0].body) <= time.time()
    consumer.take_only(0)
    for node in trio[1:]:
        node.stop()
    start_all(trio)
    eventually(lambda: pending(trio[0], exchange), 1)


def test_they_follow_a_cluster_that_grows_and_loses_its_first_node(lab, connect):
    first, second = lab.node(), lab.node()
    ch = connect(first)
    exchange = delayed(ch)
    fill(ch, "", numbered(10), exchange=exchange, headers=HOUR)
    second.join(first)
    first.ctl("leave_cluster")
    assert pending(second, exchange) == 10


@pytest.mark.unsanitized
def test_they_are_paged_to_disk(node, connect):
    ch = connect(node)
    exchange = delayed(ch)
    pour(ch, "", 1000, exchange=exchange, headers=HOUR)
    time.sleep(QUIET_S)
    assert node.resident_bytes() < 64 * MB and pending(node, exchange) == 1000


def test_example_in_the_manual(local):
    run_example("delayed-messages.md", local.channel())
