"""Counters, rates and Prometheus metrics, against traffic that the tests make."""

import re
import resource
import time

import pika
import pytest
from support.client import (ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Consumer, Pipeline, declare,
                            declare_exchange, depth, fill, get, numbered, publish, refused, try_get)
from support.metrics import Metrics, scrape
from support.mirrors import Mirrored, expect_copies, mirror_everything
from support.nodes import ROOT, run
from support.waiting import eventually, wait_until
from support.web import Api, api_of, path

BRISK = {"collect_statistics_interval": 200}
# What the overview dashboards of RabbitMQ 3.10 and 4 query.
DASHBOARD = """
    build_info channel_consumers channels channels_closed_total channels_opened_total connections
    connections_closed_total connections_opened_total consumers disk_space_available_bytes
    disk_space_available_limit_bytes erlang_uptime_seconds global_consumers global_messages_acknowledged_total
    global_messages_confirmed_total global_messages_delivered_consume_auto_ack_total
    global_messages_delivered_consume_manual_ack_total global_messages_delivered_get_auto_ack_total
    global_messages_delivered_get_manual_ack_total global_messages_delivered_total global_messages_get_empty_total
    global_messages_received_confirm_total global_messages_received_total global_messages_redelivered_total
    global_messages_routed_total global_messages_unroutable_dropped_total global_messages_unroutable_returned_total
    global_publishers identity_info message_size_bytes_bucket message_size_bytes_count message_size_bytes_sum
    process_max_fds process_max_tcp_sockets process_open_fds process_open_tcp_sockets process_resident_memory_bytes
    queue_messages_ready queue_messages_unacked queues queues_created_total queues_declared_total queues_deleted_total
    resident_memory_limit_bytes
""".split()
# What make_traffic does to its first queue, and in all. No two numbers of a kind are the same.
OF_QUEUE = {"publish": 20, "get": 3, "get_no_ack": 4, "get_empty": 1, "deliver": 6, "deliver_no_ack": 9, "ack": 5,
            "redeliver": 2, "deliver_get": 22}
IN_ALL = OF_QUEUE | {"publish": 25, "confirm": 25, "drop_unroutable": 2, "return_unroutable": 3}


def make_traffic(ch, queue, other):
    """Leaves 20 ready messages of 2 bytes in `other`, and 2 unacked in `queue`. Returns the exchange."""
    exchange = declare_exchange(ch)
    for name in queue, other:
        ch.queue_bind(name, exchange, "key")
    assert try_get(ch, queue) is None
    ch.connection.channel().close()
    publish(ch, "key", *numbered(20, 10), exchange=exchange)
    publish(ch, "nowhere", "a", "b", exchange=exchange)
    for _ in range(3):
        with pytest.raises(pika.exceptions.UnroutableError):
            publish(ch, "nowhere", "c", exchange=exchange, mandatory=True)
    for _ in range(4):
        get(ch, queue, auto_ack=True)
    fetched = [get(ch, queue) for _ in range(3)]
    ch.basic_ack(fetched[0].tag)
    ch.basic_nack(fetched[2].tag, multiple=True)
    consumer = Consumer(ch, queue, prefetch=6)
    delivered = consumer.take(6)
    consumer.cancel()
    ch.basic_ack(delivered[3].tag, multiple=True)
    Consumer(ch, queue, auto_ack=True).take(9)
    assert depth(ch, queue) == 0
    return exchange


def totals(row, names):
    return {name: row["message_stats"][name] for name in names}


def test_every_node_reports_the_same_counts(site, ch):
    queue, other = site.queue(), site.queue()
    exchange = make_traffic(ch, queue, other)
    for api in map(api_of, site.nodes):
        assert totals(api.get(path("queues", site.vhost, queue)), OF_QUEUE) == OF_QUEUE
        assert totals(api.get(path("exchanges", site.vhost, exchange)), ["publish_in", "publish_out"]) == {
            "publish_in": 25, "publish_out": 40}
        vhost = api.get(path("vhosts", site.vhost))
        assert totals(vhost, IN_ALL) == IN_ALL
        assert [totals(row, IN_ALL) for row in api.get(path("vhosts", site.vhost, "channels"))
                if "message_stats" in row] == [IN_ALL]
    eventually(lambda: [api.get(path("vhosts", site.vhost))[name] for name in (
        "messages", "messages_ready", "messages_unacknowledged")], [22, 20, 2])
    connections = api.get(path("vhosts", site.vhost, "connections"))
    vhost = api.get(path("vhosts", site.vhost))
    for octets in "recv_oct", "send_oct":
        assert vhost[octets] == sum(row[octets] for row in connections) > 1000


def test_prometheus_has_the_traffic_under_rabbitmqs_names(node, connect):
    ch = connect(node)
    queue, other = declare(ch), declare(ch)
    exchange = make_traffic(ch, queue, other)
    ch.queue_delete(declare(ch))
    declare(ch, name=queue)
    connect(node).connection.close()
    metrics = scrape(node).checked()
    assert {f"rabbitmq_{name}" for name in DASHBOARD} <= metrics.names()
    expected = {
        "global_messages_received_total": 25, "global_messages_received_confirm_total": 25,
        "global_messages_confirmed_total": 25, "global_messages_routed_total": 40,
        "global_messages_unroutable_dropped_total": 2, "global_messages_unroutable_returned_total": 3,
        "global_messages_delivered_total": 22, "global_messages_delivered_consume_manual_ack_total": 6,
        "global_messages_delivered_consume_auto_ack_total": 9, "global_messages_delivered_get_manual_ack_total": 3,
        "global_messages_delivered_get_auto_ack_total": 4, "global_messages_get_empty_total": 1,
        "global_messages_redelivered_total": 2, "global_messages_acknowledged_total": 5, "global_publishers": 1,
        "queue_messages_published_total": 40, "queue_messages_ready": 20, "queue_messages_unacked": 2,
        "queue_messages": 22, "queue_messages_ready_bytes": 40, "queue_messages_unacked_bytes": 4, "queues": 2,
        "queues_declared_total": 4, "queues_created_total": 3, "queues_deleted_total": 1, "consumers": 1,
        "connections": 1, "connections_opened_total": 2, "connections_closed_total": 1, "channels": 1,
        "channels_opened_total": 3, "channels_closed_total": 2, "channel_messages_unacked": 2}
    assert {name: metrics(f"rabbitmq_{name}") for name in expected} == expected
    assert metrics("rabbitmq_identity_info", rabbitmq_node=node.name, rabbitmq_endpoint="aggregated") == 1
    assert metrics("rabbitmq_message_size_bytes_bucket", le="100") == 25
    assert metrics("rabbitmq_message_size_bytes_sum") == 45
    syncs = metrics("warren_store_sync_seconds_count")
    assert syncs == metrics("warren_store_sync_seconds_bucket", le="+Inf") >= 20
    assert metrics("warren_store_sync_seconds_sum") > 0

    each = scrape(node, "/per-object").checked()
    assert [each("rabbitmq_queue_messages", vhost="/", queue=name) for name in (queue, other)] == [2, 20]
    assert each("rabbitmq_queue_messages_published_total", queue=queue) == 20
    assert each("rabbitmq_exchange_messages_published_total", exchange=exchange) == 25
    [channel] = api_of(node).get("/api/channels")
    assert each("rabbitmq_channel_messages_acked_total", channel=channel["name"]) == 5
    assert Metrics(node.ctl("metrics", "per-object")).names() == each.names()

    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in each.names() if name.startswith("warren_")
            and re.sub("_(bucket|sum|count)$", "", name) not in manual] == []


def test_detailed_scrape_picks_families_and_virtual_hosts_and_escapes_labels(node, connect):
    vhost, queue = 'a,b "\\\n', 'q"} 1\\\tü'
    node.add_vhost(vhost)
    declare(connect(node), name="elsewhere")
    ch = connect(node, vhost)
    publish(ch, declare(ch, name=queue), "a")
    query = "/detailed?family=queue_coarse_metrics&family=queue_consumer_count&vhost=a%2Cb%20%22%5C%0A"
    metrics = scrape(node, query).checked()
    assert metrics.names() == {"rabbitmq_identity_info", "rabbitmq_build_info"} | {
        f"rabbitmq_detailed_queue_{name}" for name in ("messages", "messages_ready", "messages_unacked", "consumers")}
    assert metrics.all("rabbitmq_detailed_queue_messages") == [1]
    assert metrics("rabbitmq_detailed_queue_messages", vhost=vhost, queue=queue.replace("\t", "\\x09")) == 1
    assert len(scrape(node, query + "&vhost=%2F").all("rabbitmq_detailed_queue_messages")) == 2
    assert api_of(node).call("GET", "/metrics/other").status == 400


def test_large_scrape_has_each_queue_once(node):
    names = [f"{number:0200}" for number in range(2500)]
    api_of(node).ok("POST", "/api/definitions", {"queues": [
        {"vhost": "/", "name": name, "durable": True, "auto_delete": False, "arguments": {}} for name in names]})
    metrics = scrape(node, "/detailed?family=queue_coarse_metrics")
    for family in "messages_ready", "messages_unacked", "messages":
        name = f"rabbitmq_detailed_queue_{family}"
        assert sorted(dict(labels)["queue"] for found, labels in metrics.series if found == name) == names
        assert metrics.text.count(f"# TYPE {name} ") == 1


def test_own_port_opens_only_when_configured_and_serves_nothing_else(lab):
    port = lab.port()
    node = lab.node()
    api_of(node).ok("PUT", "/api/users/plain", {"password": "guest", "tags": "management"})
    assert [api_of(node, user).call("GET", "/metrics").status for user in (None, "plain")] == [401, 401]
    stranger = Api(node.host, port, None)
    with pytest.raises(ConnectionRefusedError):
        stranger.call("GET", "/metrics")

    node.settings |= {"prometheus.tcp.port": port, "prometheus.return_per_object_metrics": "true"}
    node.restart()
    assert Metrics(stranger.call("GET", "/metrics").data.decode())("rabbitmq_identity_info",
                                                                   rabbitmq_endpoint="per-object") == 1
    assert stranger.call("GET", "/metrics/detailed").status == 200
    for target in "/", "/api/overview", "/metrics/../api/overview":
        assert stranger.call("GET", target).status == stranger.as_user("guest").call("GET", target).status == 404

    node.settings["prometheus.authentication.enabled"] = "true"
    node.restart()
    assert [api.call("GET", "/metrics").status for api in (stranger, stranger.as_user("guest"))] == [401, 200]


def test_rates_follow_the_traffic_and_charts_remember_it(lab, connect):
    node = lab.node(BRISK)
    api, ch = api_of(node), connect(node)
    queue = declare(ch)

    def rates():
        row, overview = api.get(path("queues", "/", queue)), api.get("/api/overview")
        [connection] = api.get("/api/connections")
        return [details["rate"] for details in (
            row["message_stats"]["publish_details"], row["messages_ready_details"], connection["recv_oct_details"],
            overview["message_stats"]["confirm_details"], overview["queue_totals"]["messages_details"])]

    wait_until(lambda: publish(ch, queue, "a") or min(rates()) > 0, "rates above zero")
    eventually(rates, [0] * 5)
    count = depth(ch, queue)

    def samples(section, name):
        overview = api.get("/api/overview?msg_rates_age=120&msg_rates_incr=1&lengths_age=60&lengths_incr=1")
        return [point["sample"] for point in overview[section][f"{name}_details"]["samples"]]

    eventually(lambda: samples("message_stats", "publish")[0], count)
    published, lengths = samples("message_stats", "publish"), samples("queue_totals", "messages_ready")
    assert (len(published), len(lengths), published[-1], lengths[0], lengths[-1]) == (121, 61, 0, count, 0)
    assert published == sorted(published, reverse=True)
    ch.queue_delete(queue)
    overview = api.get("/api/overview")
    assert (overview["queue_totals"]["messages"], overview["message_stats"]["publish"]) == (0, count)


def test_refusals_and_deaths_are_counted_by_reason(lab, connect):
    node = lab.node({"max_message_size": 100})
    ch = connect(node)
    full, plain = declare(ch, {"x-max-length": 1, "x-overflow": "reject-publish"}), declare(ch)
    pipeline = Pipeline(ch)
    pipeline.publish(full, *numbered(5))
    pipeline.settle()
    for code, count, options in (
            (NOT_FOUND, 1, {"exchange": "missing"}), (ACCESS_REFUSED, 2, {"exchange": "amq.rabbitmq.trace"}),
            (PRECONDITION_FAILED, 3, {})):
        for _ in range(count):
            with refused(ch, code) as spare:
                publish(spare, plain, "a" * (101 if code == PRECONDITION_FAILED else 1), **options)
    publish(ch, declare(ch, {"x-max-length": 1}), *"abcd")
    publish(ch, declare(ch, {"x-message-ttl": 0}), *"ab")
    ch.basic_reject(get(ch, full).tag, requeue=False)
    depth(ch, full)

    limits = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    pipeline.publish(plain, *numbered(7))
    pipeline.settle()
    metrics = scrape(node, "/per-object")
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, limits)

    reasons = {"queue_full": 4, "disk": 7, "no_exchange": 1, "access_refused": 2, "too_large": 3, "no_majority": 0}
    assert len(pipeline.nacked) == 11
    assert {reason: metrics("warren_publishes_refused_total", reason=reason) for reason in reasons} == reasons
    assert (metrics("warren_queue_publishes_refused_total", queue=full), metrics("warren_store_failing")) == (4, 1)
    assert [metrics(f"rabbitmq_global_messages_dead_lettered_{reason}_total")
            for reason in ("rejected", "expired", "maxlen")] == [1, 2, 3]
    assert api_of(node).get("/api/overview")["message_stats"]["refused"] == 17


class Clock:
    """Bounds an age that was counted from some moment of a block."""

    def __enter__(self):
        self.began = time.time()
        return self

    def __exit__(self, *_):
        self.ended = time.time()

    def check(self, observe):
        least = time.time() - self.ended
        age = observe()
        assert least - 0.01 <= age <= time.time() - self.began + 0.5  # It may be overstated by up to a second.


def test_ages_and_counts_outlive_a_failover_and_a_hand_over(trio, connect):
    mirror_everything(trio[0])
    queue = Mirrored(trio, connect(trio[0]))
    master, heir, other = queue.master, queue.oldest, queue.youngest
    ch, api = connect(other), api_of(other)
    with Clock() as first:
        publish(ch, queue.name, "first")
    ch.connection.sleep(1.1)
    with Clock() as second:
        publish(ch, queue.name, "second", "third")
    held = get(ch, queue.name)

    def check_ages(node):
        first.check(lambda: scrape(node)("warren_queue_oldest_unacked_age_seconds"))
        second.check(lambda: scrape(node, "/per-object")("warren_queue_oldest_ready_age_seconds", queue=queue.name))
        second.check(lambda: api.get(path("queues", "/", queue.name))["oldest_ready_age_ms"] / 1000)

    check_ages(master)
    master.kill()
    expect_copies(queue.name, heir, other)
    assert depth(ch, queue.name) == 2
    check_ages(heir)
    assert [scrape(node)("warren_failovers_total") for node in (heir, other)] == [1, 0]
    assert f"queue '{queue.name}' in vhost '/' failed over from {master.name} to this node" in heir.log()
    ch.basic_ack(held.tag)
    depth(ch, queue.name)
    assert totals(api.get(path("queues", "/", queue.name)), ["publish", "ack"]) == {"publish": 3, "ack": 1}
    assert api.get("/api/overview")["queue_totals"]["messages"] == 2

    master.start()
    expect_copies(queue.name, heir, other, master)
    assert f"the slave of queue '{queue.name}' in vhost '/' on {master.name} has caught up" in heir.log()
    heir.stop()
    expect_copies(queue.name, other, master)
    metrics = scrape(other)
    assert (metrics("warren_failovers_total"), metrics("warren_hand_overs_total")) == (0, 1)
    second.check(lambda: scrape(other)("warren_queue_oldest_ready_age_seconds"))


def test_lag_of_slaves_and_publishes_to_a_lost_queue(trio, connect):
    master, slave, other = trio
    ch = connect(master)
    queue, lost = declare(ch, name="mirrored"), declare(connect(other))
    fill(ch, queue, numbered(30))
    master.set_policy("ha", "^mirrored$", {"ha-mode": "nodes", "ha-params": [master.name, slave.name],
                                           "ha-sync-mode": "manual"})

    def lag():
        metrics = scrape(master)
        return [metrics(f"warren_queue_{name}") for name in (
            "slaves", "slaves_unsynchronised", "mirror_lag_messages", "mirror_lag_bytes")]

    eventually(lag, [1, 1, 30, 0])
    master.ctl("sync_queue", queue)
    eventually(lag, [1, 0, 0, 0])
    slave.pause()
    Pipeline(ch).publish(queue, "a" * 5000)
    wait_until(lambda: lag()[3] >= 5000, "the lag in bytes")
    slave.resume()

    other.stop()
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, lost, "a")
    assert scrape(master)("warren_publishes_refused_total", reason="queue_unreachable") == 1
    eventually(lambda: [scrape(master)(f"warren_cluster_{name}") for name in ("nodes", "nodes_running")], [3, 2])


def test_streams_count_their_history_and_delayed_messages_have_their_own_gauge(node, connect):
    ch = connect(node)
    stream = declare(ch, {"x-queue-type": "stream"})
    exchange = declare_exchange(ch, "x-delayed-message", {"x-delayed-type": "direct"})
    publish(ch, stream, *numbered(5))
    publish(ch, "key", "a", "b", exchange=exchange, headers={"x-delay": 600000})
    Consumer(ch, stream, prefetch=10, arguments={"x-stream-offset": "first"}).take(5)
    metrics = scrape(node, "/per-object").checked()
    assert (metrics("rabbitmq_queues"), metrics("rabbitmq_queue_messages", queue=stream)) == (1, 5)
    assert metrics("rabbitmq_queue_messages_delivered_ack_total", queue=stream) == 5
    assert metrics("warren_exchange_messages_delayed", exchange=exchange) == 2
    assert api_of(node).get("/api/overview")["queue_totals"]["messages"] == 5


def test_alerts_in_the_manual_are_valid_and_name_real_metrics(node, tmp_path):
    [rules] = re.findall(r"```yaml\n(groups:.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.DOTALL)
    (tmp_path / "rules.yml").write_text(rules)
    done = run("promtool", "check", "rules", tmp_path / "rules.yml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"\b(?:warren|rabbitmq)_\w+", rules)) <= scrape(node).names()
