"""One tour of the HTTP API, which writes down every reply, so that two brokers' can be compared.

To record a RabbitMQ that is blank, has its management plug-in, and listens on localhost's usual ports:

    cd tests && /usr/bin/python3 -m support.http_tour integration/rabbitmq-http
"""

import json
import re
import sys
from pathlib import Path
from urllib.parse import quote

import pika

from support.waiting import wait_until
from support.web import Api

V = "tour%2F%C3%BC"
VHOST = "tour/ü"
ALL = {"configure": ".*", "write": ".*", "read": ".*"}
TAGS = ("management", "policymaker", "monitoring", "administrator")
GET = {"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"}
MESSAGE = {"properties": {}, "routing_key": "q", "payload": "text", "payload_encoding": "string"}
PROPERTIES = {"content_type": "a/b", "content_encoding": "c", "headers": {"n": 1, "s": "é", "t": {"l": [1.5, True]}},
              "delivery_mode": 2, "priority": 3, "correlation_id": "d", "reply_to": "e", "expiration": "600000",
              "message_id": "f", "timestamp": 1700000000, "type": "g", "user_id": "guest", "app_id": "h"}
POLICY = {"pattern": "^q$", "definition": {"max-length": 1000, "message-ttl": 900000}, "priority": 2,
          "apply-to": "queues"}


class Tour:
    def __init__(self, api, amqp_port):
        self.api, self.amqp_port = api, amqp_port
        self.replies = {}
        self.aliases = {api.get("/api/overview")["node"]: "NODE"}

    def __call__(self, request, body=None, user=None, headers=(), keep=None):
        """Makes a request, such as "GET /queues". `keep` picks the part of a successful reply to write down."""
        method, target = request.split()
        api = self.api.as_user(user) if user else self.api
        reply = api.call(method, "/api" + target, body, headers)
        value = keep(reply.json) if keep and reply.status == 200 else reply.json
        label = self.disguise(f"{request} as {user}" if user else request)
        repeats = sum(known.split(" #")[0] == label for known in self.replies)
        self.replies[f"{label} #{repeats + 1}" if repeats else label] = {
            "status": reply.status, "body": json.loads(self.disguise(json.dumps(value)))}
        return reply

    def disguise(self, text):
        for name, alias in self.aliases.items():
            text = text.replace(name, alias).replace(quote(name, safe=""), alias)
        return text

    def run(self):
        for part in (self.accounts, self.topology, self.bindings, self.rules, self.messages, self.paging, self.clients,
                     self.roles, self.definitions, self.health, self.removals):
            part()
        return self.replies

    def accounts(self):
        self("GET /whoami")
        self("GET /whoami", user="nobody")
        self("GET /nothing")
        self("POST /overview")
        self("PUT /cluster-name", {"name": "tour"})
        self("GET /cluster-name")
        self(f"GET /vhosts/{V}")
        self(f"PUT /vhosts/{V}", {"description": "d", "tags": "a,b"})
        self(f"PUT /vhosts/{V}", {"description": "e", "tags": "a,b"})
        self("PUT /vhosts/other")
        for vhost in (V, "other"):
            self(f"PUT /permissions/{vhost}/guest", ALL)
        for tag in TAGS:
            self(f"PUT /users/{tag}", {"password": "guest", "tags": tag})
        self("PUT /users/plain", {"password": "guest", "tags": ""})
        self("PUT /users/plain", {"password": "guest", "tags": []})
        self("PUT /users/hashed", {"password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR",
                                   "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": ["a", "b"]})
        self("PUT /users/bad", {"password": "x"})
        self("PUT /users/bad", {"password": "x", "password_hash": "y", "tags": ""})
        self("PUT /users/bad", b"{")
        self("GET /users/hashed")
        self("GET /users/missing")
        for tag in TAGS[:3]:
            self(f"PUT /permissions/{V}/{tag}", {"configure": "^own", "write": "^own", "read": "^own"})
        self(f"PUT /permissions/{V}/missing", ALL)
        self("PUT /permissions/missing/guest", ALL)
        self(f"PUT /permissions/{V}/plain", ALL | {"read": "("})
        self(f"PUT /permissions/{V}/plain", {"read": ".*"})
        self(f"PUT /topic-permissions/{V}/management", {"exchange": "amq.topic", "write": "^a", "read": "^b"})
        self(f"PUT /topic-permissions/{V}/management", {"exchange": "amq.topic", "write": "^a", "read": "^c"})
        for target in ("users", "users/without-permissions", "permissions", f"permissions/{V}/management",
                       f"permissions/{V}/plain", f"vhosts/{V}/permissions", "users/guest/permissions",
                       "users/missing/permissions", "topic-permissions", f"topic-permissions/{V}/management",
                       f"topic-permissions/{V}/management/amq.topic", f"topic-permissions/{V}/plain",
                       f"vhosts/{V}/topic-permissions", "users/management/topic-permissions"):
            self(f"GET /{target}")

    def topology(self):
        self(f"PUT /exchanges/{V}/x", {"type": "topic", "durable": True, "arguments": {"alternate-exchange": "y"}})
        self(f"PUT /exchanges/{V}/x", {"type": "topic", "durable": "true", "arguments": {"alternate-exchange": "y"}})
        self(f"PUT /exchanges/{V}/x", {"type": "direct", "durable": True})
        self(f"PUT /exchanges/{V}/inner", {"type": "headers", "durable": False, "internal": True, "arguments": []})
        self(f"PUT /exchanges/{V}/bare", {"type": "fanout"})
        self(f"PUT /exchanges/{V}/bad", {"type": "nothing"})
        self(f"PUT /exchanges/{V}/bad", {"type": "direct", "durable": "perhaps"})
        self(f"PUT /exchanges/{V}/amq.mine", {"type": "direct"})
        self("PUT /exchanges/missing/x", {"type": "direct"})
        self(f"PUT /queues/{V}/q", {"durable": True, "arguments": {"x-max-priority": 5}})
        self(f"PUT /queues/{V}/q", {"durable": True, "arguments": {"x-max-priority": 5}})
        self(f"PUT /queues/{V}/q", {"durable": True})
        self(f"PUT /queues/{V}/bare", {})
        self(f"PUT /queues/{V}/a%2Fb%20+c", {"durable": True})
        self(f"PUT /queues/{V}/quorum", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
        self(f"PUT /queues/{V}/bad", {"durable": True, "arguments": {"x-message-ttl": "soon"}})
        self("PUT /queues/other/elsewhere", {"durable": True})
        self("PUT /queues/missing/q", {"durable": True})
        for target in (f"exchanges/{V}", f"exchanges/{V}/x", f"exchanges/{V}/amq.default", f"exchanges/{V}/missing",
                       "exchanges/missing", "queues/missing", f"queues/{V}/missing",
                       "queues?columns=vhost,name,durable"):
            self(f"GET /{target}", keep=without_plugin_exchanges)

    def bindings(self):
        to_queue, to_exchange = f"/bindings/{V}/e/x/q/q", f"/bindings/{V}/e/x/e/inner"
        for key in ("a.#", "a.#", "", "b c/~ü"):
            location = self(f"POST {to_queue}", {"routing_key": key}).headers["Location"]
            self.replies[f"location of the binding with key '{key}'"] = {"status": 201, "body": location}
        self(f"POST {to_exchange}", {"routing_key": "k", "arguments": {"n": 1}})
        self(f"POST /bindings/{V}/e/x/q/missing", {"routing_key": "k"})
        self(f"POST /bindings/{V}/e/amq.default/q/q", {"routing_key": "k"})
        key = self.api.get("/api" + to_exchange)[0]["properties_key"]
        self.aliases[key] = "k~DIGEST"
        for target in ("/bindings", f"/bindings/{V}", "/bindings/missing", to_queue, to_exchange, f"{to_queue}/~",
                       f"{to_queue}/a.%2523", f"{to_queue}/a.%23", f"{to_queue}/missing", f"{to_exchange}/{key}",
                       f"/queues/{V}/q/bindings", f"/exchanges/{V}/x/bindings/source",
                       f"/exchanges/{V}/inner/bindings/destination", f"/exchanges/{V}/amq.default/bindings/source"):
            self(f"GET {target}")
        for target in (f"{to_queue}/~", f"{to_queue}/~", f"{to_queue}/b%2Bc%252F%257E%25C3%25BC",
                       f"{to_exchange}/{key}"):
            self(f"DELETE {target}")
        self(f"GET /exchanges/{V}/x/bindings/source")

    def rules(self):
        self(f"PUT /policies/{V}/p", POLICY)
        self(f"PUT /policies/{V}/p", POLICY)
        self(f"PUT /policies/{V}/short", {"pattern": "^bare", "definition": {"alternate-exchange": "y"}})
        self(f"GET /definitions/{V}", keep=in_order)
        self(f"PUT /policies/{V}/bad", {"pattern": "", "definition": {"nothing": 1}})
        self(f"PUT /policies/{V}/bad", {"definition": {"max-length": 1}})
        self("PUT /policies/missing/p", POLICY)
        self(f"PUT /operator-policies/{V}/cap", POLICY | {"definition": {"max-length": 100}})
        self(f"PUT /vhost-limits/{V}/max-queues", {"value": 100})
        self(f"PUT /vhost-limits/{V}/max-connections", {"value": 50})
        self(f"PUT /vhost-limits/{V}/nothing", {"value": 1})
        self("PUT /user-limits/management/max-channels", {"value": 10})
        self("PUT /user-limits/missing/max-channels", {"value": 10})
        self("PUT /global-parameters/g", {"name": "g", "value": {"a": [1]}})
        self("PUT /global-parameters/g", {"name": "g", "value": "text"})
        self("PUT /parameters/vhost-limits/other/limits", {"value": {"max-queues": 9}})
        for target in ("policies", f"policies/{V}", f"policies/{V}/p", f"policies/{V}/missing", "policies/missing",
                       "operator-policies", f"operator-policies/{V}/cap", "vhost-limits", f"vhost-limits/{V}",
                       "user-limits", "user-limits/management", "global-parameters/g", "global-parameters/missing",
                       "parameters", "parameters/vhost-limits", "parameters/vhost-limits/other",
                       "parameters/vhost-limits/other/limits", "parameters/vhost-limits/other/missing"):
            self(f"GET /{target}")
        self("GET /global-parameters", keep=lambda rows: [row for row in rows if row["name"] in ("g", "cluster_name")])

    def messages(self):
        publish, get = f"POST /exchanges/{V}/amq.default/publish", f"POST /queues/{V}/q/get"
        self(publish, MESSAGE | {"properties": PROPERTIES})
        self(publish, MESSAGE | {"payload": "/wAB", "payload_encoding": "base64"})
        self(publish, MESSAGE | {"payload": "nul \0 and é"})
        self(f"POST /exchanges/{V}/x/publish", MESSAGE | {"routing_key": "a.b"})
        self(publish, MESSAGE | {"routing_key": "nowhere"})
        for change in ({"payload_encoding": "rot13"}, {"payload": 1}, {"properties": {"priority": "high"}},
                       {"payload": "!", "payload_encoding": "base64"}, {"properties": {"user_id": "someone"}}):
            self(publish, MESSAGE | change)
        self(publish, {"payload": "text"})
        self(f"POST /exchanges/{V}/missing/publish", MESSAGE)
        self(f"POST /exchanges/{V}/inner/publish", MESSAGE)
        self(get, GET)
        self(get, GET | {"count": "2", "ackmode": "reject_requeue_true", "encoding": "base64", "truncate": 2})
        self(get, GET | {"count": 1, "ackmode": "ack_requeue_false"})
        self(get, GET | {"count": 1, "ackmode": "reject_requeue_false"})
        self(get, GET)
        self(get, GET | {"encoding": "rot13"})
        self(get, {"count": 1})
        self(f"POST /queues/{V}/missing/get", GET)
        self(f"DELETE /queues/{V}/q?if-empty=true")
        self(f"DELETE /queues/{V}/q/contents")
        self(get, GET)
        self(f"POST /queues/{V}/q/actions", {"action": "nothing"})

    def paging(self):
        for query in ("page=1&page_size=3", "page=2&page_size=3", "page=9&page_size=3", "page=0", "page=x",
                      "page=1&page_size=501", "page=1&name=Q", "page=1&name=%5Eq.%2B&use_regex=true",
                      "page=1&name=nothing", "page=1&page_size=2&sort=name&sort_reverse=true", "sort=name"):
            self(f"GET /queues?columns=name,vhost&{query}")
        self(f"GET /exchanges/{V}?page=1&name=amq.h&columns=name,type,arguments.none")
        self("GET /overview?columns=cluster_name,node")

    def clients(self):
        connection = pika.BlockingConnection(pika.ConnectionParameters(
            self.api.host, self.amqp_port, VHOST, heartbeat=300, client_properties={"connection_name": "tourist"}))
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=1)
        channel.queue_declare("private", exclusive=True)
        for _ in range(3):
            channel.basic_publish("x", "a.b", b"12345")
        channel.basic_consume("q", lambda *_: None, consumer_tag="tag", arguments={"x-priority": 1})
        wait_until(self.statistics_arrived, "statistics")
        name = self.api.get("/api/connections")[0]["name"]
        self.aliases[name] = "CONNECTION"
        own = quote(name, safe="")
        for target in ("overview", "nodes", f"nodes/{quote(next(iter(self.aliases)), safe='')}", "nodes/no@one",
                       f"vhosts/{V}", "connections", f"connections/{own}", f"connections/{own}/channels",
                       "connections/missing", "connections/username/guest", f"vhosts/{V}/connections",
                       f"vhosts/{V}/channels", "vhosts/other/connections", "channels", f"channels/{own}%20%281%29",
                       "channels/missing", "consumers", f"consumers/{V}", "consumers/other", f"queues/{V}",
                       f"queues/{V}/q", f"queues/{V}/quorum", f"exchanges/{V}/x", f"exchanges/{V}/bare"):
            self(f"GET /{target}")
        self(f"DELETE /queues/{V}/q?if-unused=true")
        self(f"DELETE /queues/{V}/private/contents")
        self(f"POST /queues/{V}/private/get", GET)
        for user in TAGS[:3]:
            for target in ("connections", "channels", "consumers", f"connections/{own}", f"connections/{own}/channels",
                           f"channels/{own}%20%281%29"):
                self(f"GET /{target}", user=user, keep=count)
            self(f"DELETE /connections/{own}", user=user)
        self(f"DELETE /connections/{own}", headers={"X-Reason": "enough"})
        try:
            wait_until(lambda: connection.process_data_events(0.05), "the connection to close")
        except pika.exceptions.ConnectionClosedByBroker as closed:
            self.replies["what the client is told"] = {"status": closed.reply_code, "body": closed.reply_text}
        wait_until(lambda: self.api.call("GET", f"/api/queues/{V}/private").status == 404, "its queue to go")

    def statistics_arrived(self):
        """RabbitMQ gathers them every five seconds."""
        queues, overview = self.api.get(f"/api/queues/{V}"), self.api.call("GET", "/api/overview").json or {}
        return (sum(queue.get("messages", 99) for queue in queues) == 3
                and overview.get("queue_totals", {}).get("messages") == 3
                and self.api.get(f"/api/queues/{V}/q").get("messages_unacknowledged") == 1
                and [row.get("consumer_count") for row in self.api.get("/api/channels")] == [1]
                and [row.get("channels") for row in self.api.get("/api/connections")] == [1]
                and self.api.get(f"/api/vhosts/{V}").get("messages") == 3)

    def roles(self):
        for user in ("plain", *TAGS):
            for target in ("whoami", "nodes", "vhosts", f"vhosts/{V}", "users", "permissions", "queues", f"queues/{V}",
                           "queues/other", "queues/other/elsewhere", "exchanges/other", "bindings", "policies",
                           f"policies/{V}/p", "operator-policies", f"operator-policies/{V}/cap", "parameters",
                           "global-parameters/g", "vhost-limits", "vhost-limits/other", "user-limits",
                           "user-limits/management", "vhosts/other/connections", "definitions", "definitions/other",
                           "cluster-name", "health/checks/alarms"):
                self(f"GET /{target}", user=user, keep=count)
            self("GET /overview", user=user, keep=lambda body: [body["object_totals"]["queues"], "listeners" in body])
            for name in ("own", "foreign"):
                self(f"PUT /queues/{V}/{name}", {"durable": True}, user=user)
                self(f"PUT /exchanges/{V}/{name}", {"type": "fanout"}, user=user)
            for request, body in ((f"POST /queues/{V}/own/get", GET), (f"POST /queues/{V}/q/get", GET),
                                  (f"POST /exchanges/{V}/own/publish", MESSAGE),
                                  (f"POST /exchanges/{V}/x/publish", MESSAGE),
                                  (f"POST /bindings/{V}/e/x/q/own", {}), (f"DELETE /queues/{V}/q/contents", None),
                                  (f"DELETE /queues/{V}/q", None), (f"DELETE /exchanges/{V}/x", None),
                                  (f"PUT /policies/{V}/p", POLICY), ("PUT /policies/other/p", POLICY),
                                  (f"PUT /operator-policies/{V}/cap", POLICY),
                                  ("PUT /global-parameters/g", {"value": 1}), ("PUT /vhosts/other", None),
                                  (f"PUT /vhost-limits/{V}/max-queues", {"value": 100}),
                                  ("PUT /cluster-name", {"name": "tour"}),
                                  ("PUT /users/plain", {"password": "guest", "tags": ""})):
                self(request, body, user=user)

    def definitions(self):
        self("GET /definitions", keep=in_order)
        self("GET /definitions/missing")
        self("POST /definitions/other", {"queues": [{"name": "imported", "durable": True, "auto_delete": False,
                                                     "arguments": {}}]})
        queue = json.dumps({"queues": [{"vhost": "other", "name": "uploaded", "durable": True, "auto_delete": False,
                                        "arguments": {}}]})
        form = (f'--cut\r\nContent-Disposition: form-data; name="note"\r\n\r\nx\r\n'
                f'--cut\r\nContent-Disposition: form-data; name="file"; filename="d.json"\r\n\r\n{queue}'
                f'\r\n--cut--\r\n')
        self("POST /definitions", form.encode(), headers={"Content-Type": "multipart/form-data; boundary=cut"})
        self("POST /definitions", b"[")
        self("POST /definitions", {"queues": [{"vhost": "missing", "name": "q"}]})
        self("GET /queues/other?columns=name,durable")

    def health(self):
        for target in ("alarms", "local-alarms", "virtual-hosts", "port-listener/1", "protocol-listener/amqp",
                       "protocol-listener/http", "protocol-listener/mqtt", "certificate-expiration/1/days",
                       "certificate-expiration/1/aeons", "node-is-quorum-critical", "node-is-mirror-sync-critical"):
            self(f"GET /health/checks/{target}")
        self(f"GET /aliveness-test/{V}")
        self("GET /aliveness-test/missing")

    def removals(self):
        self(f"DELETE /exchanges/{V}/x?if-unused=true")
        self(f"DELETE /exchanges/{V}/amq.direct")
        for target in (f"exchanges/{V}/x", f"queues/{V}/q", f"policies/{V}/p", f"operator-policies/{V}/cap",
                       f"vhost-limits/{V}/max-queues", "user-limits/management/max-channels", "global-parameters/g",
                       "parameters/vhost-limits/other/limits", f"topic-permissions/{V}/management/amq.topic",
                       f"permissions/{V}/management", "users/hashed", "vhosts/other"):
            self(f"DELETE /{target}")
            self(f"DELETE /{target}")
        self("GET /vhost-limits")
        self("POST /users/bulk-delete", {"users": ["plain", *TAGS]})
        self("GET /users?columns=name")
        self(f"DELETE /vhosts/{V}")


def count(body):
    return len(body) if isinstance(body, list) else "one"


def without_plugin_exchanges(body):
    return [row for row in body if not row["name"].startswith("amq.rabbitmq.")] if isinstance(body, list) else body


def in_order(definitions):
    def rank(row):
        return [str(row.get(field)) for field in ("vhost", "name", "user", "source", "destination")]
    return {section: sorted((row for row in rows if row.get("name") != "internal_cluster_id"), key=rank)
            for section, rows in definitions.items() if isinstance(rows, list)}


def record(folder):
    api = Api("localhost", 15672)
    wait_until(lambda: api.call("GET", "/api/overview").status == 200, "RabbitMQ's statistics to start")
    series = ".".join(api.get("/api/overview")["rabbitmq_version"].split(".")[:2])
    replies = Tour(api, 5672).run()
    lines = (f"{json.dumps(label)}: {json.dumps(reply, sort_keys=True)}" for label, reply in replies.items())
    without_paths = re.sub(r'"/[^"]+/[^"]+"', '"PATH"', ",\n".join(lines))
    Path(folder, f"{series}.json").write_text(f"{{\n{without_paths}\n}}\n")


if __name__ == "__main__":
    record(sys.argv[1])
