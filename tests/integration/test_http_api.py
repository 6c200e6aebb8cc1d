"""The HTTP API where it goes beyond one node's replies: lists, clusters, states of the node, and tools."""

import base64
import datetime
import json
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest
from support.client import QUORUM, unique
from support.mirrors import mirror_everything
from support.nodes import ROOT, run
from support.waiting import eventually, wait_until
from support.web import api_of, path

GET = {"count": 10, "ackmode": "ack_requeue_true", "encoding": "auto"}
NEVER_SUSPECT = {"cluster_silence_timeout": 600000}


def publish(api, key, payload="m", **properties):
    return api.call("POST", "/api/exchanges/%2F/amq.default/publish",
                    {"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": properties})


def payloads(api, queue, **options):
    return [row["payload"] for row in api.ok("POST", path("queues", "/", queue, "get"), GET | options)]


def test_pages_sorts_and_filters_agree_with_a_model(node, connect):
    dice, api, channel = random.Random(6), api_of(node), connect(node)
    depths = {"".join(dice.choices("abAB/ü", k=dice.randint(1, 5))): dice.randrange(4) for _ in range(300)}
    api.ok("POST", "/api/definitions", {"queues": [{"name": name} for name in depths]})
    for name, depth in depths.items():
        for _ in range(depth):
            channel.basic_publish("", name, b"")
    for _ in range(40):
        sort, reverse, part = dice.choice(["name", "messages"]), dice.random() < .5, dice.choice(["", "a", "bA", "zz"])
        rows = [{"name": name, "messages": depth} for name, depth in depths.items() if part.lower() in name.lower()]
        rows.sort(key=lambda row: (row[sort], row["name"]), reverse=reverse)
        size = dice.choice([1, 7, 500])
        pages = -(-len(rows) // size)
        page = dice.randint(1, max(pages, 1))
        query = (f"/api/queues?columns=name,messages&sort={sort}&sort_reverse={json.dumps(reverse)}&name={part}"
                 f"&use_regex={json.dumps(dice.random() < .5)}")
        items = rows[(page - 1) * size:page * size]
        assert api.get(query) == rows
        assert api.get(f"{query}&page={page}&page_size={size}") == {
            "items": items, "item_count": len(items), "filtered_count": len(rows), "total_count": len(depths),
            "page": page, "page_size": size, "page_count": pages}
    assert len(api.get("/api/bindings")) == len(depths)
    assert "regular expression" in api.call("GET", "/api/queues?name=(&use_regex=true").json["reason"]


def test_columns_reach_into_objects_and_lists(node, connect):
    api, channel = api_of(node), connect(node)
    channel.queue_declare("q", arguments={"x-max-length": 5, "x-message-ttl": 6})
    channel.basic_consume("q", print, consumer_tag="t")
    assert api.get("/api/queues/%2F/q?columns=arguments.x-max-length,consumer_details.consumer_tag,nothing") == {
        "arguments": {"x-max-length": 5}, "consumer_details": [{"consumer_tag": "t"}]}


def test_messages_pass_between_http_and_amqp(node, connect):
    api, channel = api_of(node), connect(node)
    channel.queue_declare("dead")
    channel.queue_declare("q", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    assert publish(api, "q", "é", delivery_mode=2, headers={"n": [1]}).json == {"routed": True}
    _, properties, body = channel.basic_get("q", auto_ack=True)
    assert (body.decode(), properties.delivery_mode, properties.headers) == ("é", 2, {"n": [1]})

    bodies = [random.Random(size).randbytes(size) for size in range(200)]
    for body in bodies:
        channel.basic_publish("", "q", body)
    encoded = [base64.b64encode(body).decode() for body in bodies]
    assert payloads(api, "q", count=1000, encoding="base64") == encoded
    assert payloads(api, "q", count=150, encoding="base64", ackmode="ack_requeue_false") == encoded[:150]
    assert payloads(api, "q", count=1000, encoding="base64", ackmode="reject_requeue_false") == encoded[150:]
    eventually(lambda: payloads(api, "dead", count=1000, encoding="base64"), encoded[150:])
    assert payloads(api, "q") == []


def test_a_publish_that_is_not_taken_says_why(lab):
    node = lab.node({"max_message_size": 10})
    api = api_of(node)
    api.ok("PUT", "/api/queues/%2F/q", {"arguments": {"x-max-length": 1, "x-overflow": "reject-publish"}})
    assert "larger than configured max size 10" in publish(api, "q", "x" * 11).json["reason"]
    assert [publish(api, "q", payload).status for payload in ("first", "second")] == [200, 400]
    node.ctl("set_disk_free_limit", "100000GB")
    blocked = publish(api, "q")
    assert blocked.status == 503 and "disk alarm" in blocked.json["reason"]
    assert api.call("GET", "/api/health/checks/alarms").json["status"] == "failed"
    assert payloads(api, "q") == ["first"]


def test_a_binding_is_deleted_whatever_the_types_of_its_arguments(node, connect):
    api, channel = api_of(node), connect(node)
    channel.queue_declare("q")
    for value in (datetime.datetime(2001, 9, 9, 1, 46, 40), 1000000000):
        channel.queue_bind("q", "amq.headers", "", {"at": value})
    bindings = "/api/bindings/%2F/e/amq.headers/q/q"
    first, second = (row["properties_key"] for row in api.get(bindings))
    api.ok("DELETE", f"{bindings}/{first}")
    assert [row["properties_key"] for row in api.get(bindings)] == [second]


def test_fields_cannot_stand_in_for_the_path_or_the_caller(node):
    admin = api_of(node)
    admin.ok("PUT", "/api/vhosts/secret")
    admin.ok("PUT", "/api/users/ann", {"password": "guest", "tags": "policymaker"})
    admin.ok("PUT", "/api/permissions/%2F/ann", {"configure": "^own$", "write": "^own$", "read": "^own$"})
    for queue in ("%2F/own", "%2F/other", "secret/own"):
        admin.ok("PUT", f"/api/queues/{queue}")
    admin.ok("PUT", "/api/user-limits/guest/max-channels", {"value": 9})
    publish(admin, "other")
    ann = admin.as_user("ann")
    assert ann.call("POST", "/api/queues/%2F/other/get?as=guest", GET | {"as": "guest"}).status == 401
    assert ann.ok("POST", "/api/queues/%2F/own/get?queue=other", GET | {"queue": "other"}) == []
    assert {row["vhost"] for row in ann.get("/api/queues?vhost=secret&global=true")} == {"/"}
    assert ann.get("/api/overview?vhosts=secret,/")["object_totals"]["queues"] == 2
    assert ann.get("/api/user-limits") == [{"user": "guest", "value": {"max-channels": 9}}]
    assert ann.call("PUT", "/api/parameters/vhost-limits/%2F/limits", {"value": {"max-queues": 99}}).status == 401
    assert ann.call("GET", "/api/queues/%2F/other/messages").status == 401
    ann.ok("DELETE", "/api/queues/%2F/own?queue=other&vhost=secret")
    assert [(row["vhost"], row["name"]) for row in admin.get("/api/queues")] == [("/", "other"), ("secret", "own")]


def test_lists_work_without_the_default_virtual_host(node):
    api = api_of(node)
    api.ok("PUT", "/api/vhosts/only")
    api.ok("DELETE", "/api/vhosts/%2F")
    for kind in ("queues", "bindings", "consumers", "policies", "parameters", "vhost-limits", "topic-permissions"):
        assert api.get(f"/api/{kind}") == []
    assert {row["vhost"] for kind in ("exchanges", "permissions") for row in api.get(f"/api/{kind}")} == {"only"}


def test_a_protected_virtual_host_is_kept(node):
    api = api_of(node)
    api.ok("PUT", "/api/vhosts/v", {"protected_from_deletion": True})
    assert api.call("DELETE", "/api/vhosts/v").status == 412
    api.ok("DELETE", "/api/vhosts/v/deletion/protection")
    assert api.call("DELETE", "/api/vhosts/v").status == 204


def test_any_node_answers_for_the_cluster(trio, connect):
    first, second, third = trio
    api = api_of(first)
    api.ok("PUT", "/api/queues/%2F/q", {"durable": True, "node": second.name})
    channel = connect(third)
    channel.basic_consume("q", print)
    publish(api, "q")
    eventually(lambda: api.get("/api/queues/%2F/q?columns=node,messages_unacknowledged,consumers"),
               {"node": second.name, "messages_unacknowledged": 1, "consumers": 1})
    [consumer] = api.get("/api/queues/%2F/q")["consumer_details"]
    assert consumer["channel_details"]["node"] == third.name
    assert [row["running"] for row in api.get("/api/nodes")] == [True] * 3
    assert api.get("/api/cluster")["majority"]
    api.ok("DELETE", path("connections", consumer["channel_details"]["connection_name"]))
    eventually(lambda: api.get("/api/connections"), [])

    api.ok("POST", "/api/queues/%2F/q/actions", {"action": "move", "node": third.name})
    mirror_everything(first)
    eventually(lambda: sorted(api.get("/api/queues/%2F/q")["synchronised_slave_nodes"]), [first.name, second.name])
    api.ok("PUT", "/api/queues/%2F/quorum", {"durable": True, "arguments": QUORUM})
    eventually(lambda: len(api.get("/api/queues/%2F/quorum")["online"]), 3)
    api.ok("PUT", "/api/vhosts/plain")
    api.ok("PUT", "/api/queues/plain/lone", {"durable": True, "node": third.name})
    third.kill()
    eventually(lambda: api.get("/api/queues/%2F/quorum?columns=members,online"),
               {"members": [node.name for node in trio], "online": [first.name, second.name]})
    assert payloads(api, "q") == ["m"]
    assert [row["running"] for row in api.get("/api/nodes")] == [True, True, False]
    assert api.get("/api/queues/plain/lone")["state"] == "down"
    for method, target in (("DELETE", "?if-empty=true"), ("DELETE", "/contents"), ("POST", "/get")):
        assert api.call(method, f"/api/queues/plain/lone{target}", GET).status == 503


def test_a_frozen_node_that_nobody_suspects_holds_up_no_answer(lab):
    first, second = lab.cluster(2, NEVER_SUSPECT)
    api = api_of(first)
    for node in (first, second):
        api.ok("PUT", f"/api/queues/%2F/{node.dir.name}", {"durable": True, "node": node.name})
    second.pause()
    targets = ("overview", "nodes", "cluster", "connections", "channels", "consumers", "vhosts", "exchanges",
               "queues?page=1&sort=messages", "queues/%2F/n2", "queues")
    with ThreadPoolExecutor(len(targets)) as pool:
        replies = dict(zip(targets, pool.map(lambda target: api.call("GET", f"/api/{target}"), targets)))
    assert {reply.status for reply in replies.values()} == {200}
    assert second.name in replies["connections"].headers["X-Warren-Warning"]
    assert [(row["state"], row.get("messages")) for row in replies["queues"].json] == [("running", 0),
                                                                                       ("unreachable", None)]


def test_the_api_follows_the_state_of_the_node(lab):
    seed, node = lab.node(), lab.node()
    api, probe = api_of(node), api_of(node, user=None)
    node.ctl("stop_app")
    assert "start_app" in api.call("GET", "/api/overview").json["reason"]
    node.join(seed)
    node.ctl("start_app")
    eventually(lambda: probe.call("GET", "/api/health/checks/is-in-service").status, 200)
    assert len(api.get("/api/nodes")) == 2
    node.ctl("drain")
    assert probe.call("GET", "/api/health/checks/is-in-service").status == 503
    assert api.get(path("nodes", node.name))["being_drained"]


def test_a_node_stops_cleanly_under_calls(node):
    api = api_of(node)
    api.ok("POST", "/api/definitions", {"queues": [{"name": str(n)} for n in range(1000)]})
    statuses = []

    def keep_calling(call):
        with pytest.raises((OSError, HTTPException)):
            while True:
                statuses.append(call().status)

    calls = (lambda: api.call("GET", "/api/queues"), lambda: api.call("GET", "/api/bindings"),
             lambda: publish(api, "1"), lambda: api.call("POST", "/api/queues/%2F/1/get", GET),
             lambda: api.call("PUT", f"/api/queues/%2F/{unique('q')}"))
    with ThreadPoolExecutor(len(calls)) as pool:
        callers = [pool.submit(keep_calling, call) for call in calls]
        try:
            wait_until(lambda: len(statuses) > 30, "calls")
        finally:
            node.stop()
    assert [caller.result() for caller in callers] and set(statuses) <= {200, 201, 503}


def test_bench_http_prints_figures(lab):
    done = run(ROOT / "scripts/bench-http", "messages", "connections", "--scale", 0.002, "--dir", lab.dir)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "longest latency" in done.stdout


def test_rabbitmqadmin_works(node, connect, tmp_path):
    def admin(command, *more, **options):
        done = run(sys.executable, shutil.which("rabbitmqadmin"), "-H", node.host, "-P", node.http_port,
                   "-f", "raw_json", *command.split(), *more, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout) if done.stdout[0] in "[{" else done.stdout.strip()

    for command in ("vhost name=v", "user name=u password=guest tags=management", "exchange name=x type=topic",
                    "permission vhost=v user=u configure=.* write=.* read=.*", "queue name=q queue_type=quorum",
                    "binding source=x destination=q routing_key=a.#", "vhost_limit vhost=v name=max-queues value=5",
                    'policy name=p pattern=q definition={"max-length":9}'):
        assert admin(f"declare {command}").endswith("declared")
    assert admin("publish exchange=x routing_key=a.b", input="text") == "Message published"
    assert admin("publish routing_key=none payload=lost") == "Message published but NOT routed"
    assert [row["payload"] for row in admin("get queue=q")] == ["text"]
    assert admin("list queues name messages policy") == [{"name": "q", "messages": 1, "policy": "p"}]
    assert "| q    | 1        |" in admin("-f table list queues")
    assert admin("show overview")[0]["queue_totals"]["messages"] == 1
    connect(node)
    admin("close connection", f"name={admin('list connections')[0]['name']}")
    admin("export", tmp_path / "saved")
    for command in ("purge queue name=q", "delete binding source=x destination=q destination_type=queue "
                    "properties_key=a.%23", "delete queue name=q", "delete vhost name=v"):
        admin(command)
    admin("import", tmp_path / "saved")
    assert admin("list vhost_limits") == [{"vhost": "v", "value": {"max-queues": 5}}]
    assert [row["routing_key"] for row in admin("list bindings")] == ["q", "a.#"]
