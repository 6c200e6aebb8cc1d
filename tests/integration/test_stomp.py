"""STOMP 1.0 to 1.2, with stomp.py."""

import pytest
from support.client import QUORUM, bodies, declare, depth, drain, exists, get, numbered, publish, unique
from support.fronts import Mqtt, Raw, Stomp, front_nodes
from support.mirrors import wait_for_copies
from support.waiting import eventually

FULL = {"x-max-length": 0, "x-overflow": "reject-publish"}


@pytest.fixture
def q():
    """A name of the test's own."""
    return unique("q")


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_queue_keeps_messages_until_they_are_acknowledged(hub, client, connect, q, version):
    stomp = client(Stomp, hub, version)
    assert stomp.greeting.headers["version"] == version
    stomp.send(f"/queue/{q}", *numbered(3), note="a:b")
    stomp.subscribe(f"/queue/{q}", ack="client")
    first, second, _ = stomp.take(3)
    assert (first.headers["destination"], first.headers["note"]) == (f"/queue/{q}", "a:b")
    stomp.settle("ACK", second)
    stomp.do("DISCONNECT")
    assert [(m.body, m.redelivered) for m in drain(connect(hub), q)] == [("2", True)]


def test_cumulative_ack_covers_only_its_subscription(hub, client, connect, q):
    stomp = client(Stomp, hub)
    for name in "ab":
        stomp.subscribe(f"/queue/{q}{name}", name, ack="client")
        stomp.send(f"/queue/{q}{name}", name)
    stomp.settle("ACK", stomp.take(2)[1])
    stomp.do("DISCONNECT")
    assert [depth(connect(hub), q + name) for name in "ab"] == [1, 0]


def test_individual_acks_nacks_and_prefetch(hub, client, connect, q):
    stomp = client(Stomp, hub)
    stomp.send(f"/queue/{q}", *numbered(3))
    stomp.subscribe(f"/amq/queue/{q}", ack="client-individual", prefetch_count=2)
    zero, one = stomp.take(2)
    assert stomp.quiet()
    stomp.settle("NACK", one)
    (again,) = stomp.take()
    assert (again.body, again.headers["redelivered"]) == ("1", "true")
    stomp.settle("NACK", again, requeue="false")
    (two,) = stomp.take()
    stomp.do("UNSUBSCRIBE", id="s")
    stomp.settle("ACK", two)
    stomp.do("DISCONNECT")
    assert bodies(drain(connect(hub), q)) == [zero.body]


def test_topics_and_exchanges_reach_other_protocols(hub, client, q):
    stomp, mqtt = client(Stomp, hub), client(Mqtt, hub)
    stomp.subscribe(f"/topic/{q}.*", "topic")
    stomp.subscribe(f"/exchange/amq.direct/{q}%2Fk", "direct")
    mqtt.subscribe(f"{q}/#")
    mqtt.publish(f"{q}/a", "from mqtt")
    stomp.send(f"/topic/{q}.b", "from stomp", persistent="true")
    assert mqtt.texts(2) == ["from mqtt", "from stomp"]
    stomp.send(f"/exchange/amq.direct/{q}%2Fk", "direct")
    assert [(m.headers["subscription"], m.headers["destination"]) for m in stomp.take(3)] == [
        ("topic", f"/topic/{q}.a"), ("topic", f"/topic/{q}.b"), ("direct", f"/exchange/amq.direct/{q}%2Fk")]


def test_properties_cross_to_amqp_and_back(hub, client, connect, q):
    stomp, channel = client(Stomp, hub), connect(hub)
    sent = {"content-type": "t", "content-encoding": "e", "correlation-id": "c", "expiration": "60000", "type": "y",
            "amqp-message-id": "m", "user-id": "guest", "app-id": "a", "priority": "3", "timestamp": "5",
            "persistent": "true", "reply-to": "/queue/r", "odd": "a\nb\\c:d"}
    stomp.send(f"/queue/{q}", "x", **sent)
    got = get(channel, q, auto_ack=True).properties
    assert {name: value for name, value in vars(got).items() if value} == {
        "content_type": "t", "content_encoding": "e", "correlation_id": "c", "expiration": "60000", "type": "y",
        "message_id": "m", "user_id": "guest", "app_id": "a", "priority": 3, "timestamp": 5, "delivery_mode": 2,
        "reply_to": "/queue/r", "headers": {"odd": "a\nb\\c:d"}}
    got.headers |= {"n": 5, "list": [1], "destination": "forged"}
    channel.basic_publish("", q, b"a\0b", got)
    stomp.subscribe(f"/queue/{q}")
    (back,) = stomp.take()
    assert back.body == "a\0b" and back.headers.pop("message-id")
    assert back.headers == sent | {"n": "5", "destination": f"/queue/{q}", "subscription": "s", "redelivered": "false",
                                   "content-length": "3"}


def test_temporary_queue_takes_replies(hub, client, q):
    caller, server = client(Stomp, hub), client(Stomp, hub)
    caller.send(f"/queue/{q}", "1", "2", reply_to="/temp-queue/answers")
    server.subscribe(f"/queue/{q}")
    for request in server.take(2):
        assert request.headers["reply-to"].startswith("/reply-queue/amq.gen-")
        server.send(request.headers["reply-to"], f"re {request.body}")
    assert [(m.body, m.headers["subscription"]) for m in caller.take(2)] == [
        ("re 1", "/temp-queue/answers"), ("re 2", "/temp-queue/answers")]


@pytest.mark.parametrize("destination, name, digest", [
    ("/topic/d", "3", "Sbknd4rrjXcfvrqOY7dWSw"), ("/exchange/amq.direct/k", "0", "oOlzhtxxYRYEyC2Yr90TXQ"),
    ("/exchange/amq.fanout", "1", "AFCOpGoyZRgTdV2sYkpHvQ")])
def test_durable_subscription_has_rabbitmqs_name_and_lasts(hub, client, connect, destination, name, digest):
    queue, lasting = f"stomp-subscription-{digest}", {"durable": "true", "auto_delete": "false"}
    first, second = client(Stomp, hub), client(Stomp, hub)
    first.subscribe(destination, name, **lasting)
    first.do("DISCONNECT")
    second.send(destination, "meanwhile")
    assert depth(connect(hub), queue) == 1
    second.subscribe(destination, name, **lasting)
    assert second.texts() == ["meanwhile"]
    second.do("UNSUBSCRIBE", id=name, **lasting)
    assert not exists(connect(hub), queue)


def test_transactions_hold_sends_acks_and_their_receipts(hub, client, connect, q):
    stomp, channel = client(Stomp, hub), connect(hub)
    stomp.subscribe(f"/queue/{q}in", ack="client-individual")
    stomp.send(f"/queue/{q}in", "kept", "aborted")
    for message in stomp.take(2):
        stomp.do("BEGIN", transaction=message.body)
        stomp.tell("SEND", message.body, destination=f"/queue/{q}", transaction=message.body, receipt=message.body)
        stomp.settle("ACK", message, transaction=message.body)
    stomp.do("ABORT", transaction="aborted")
    assert depth(channel, q) == 0
    stomp.tell("COMMIT", transaction="kept")
    assert stomp.answers.get().headers == {"receipt-id": "kept"}
    stomp.do("DISCONNECT")
    assert (bodies(drain(channel, q)), bodies(drain(channel, f"{q}in"))) == (["kept"], ["aborted"])


def test_refused_message_gets_an_error_and_no_receipt(hub, client, connect):
    queue, raw, stomp = declare(connect(hub), FULL), client(Raw, hub.ports["stomp"]).stomp_connect(), client(Stomp, hub)
    raw.send(f"SEND\ndestination:/queue/{queue}\n\n\0SEND\ndestination:/queue/{queue}\nreceipt:r\n\n\0".encode())
    assert raw.rest().lstrip().startswith(b"ERROR\nmessage:Message refused\nreceipt-id:r\n")
    stomp.do("BEGIN", transaction="t")
    stomp.tell("SEND", destination=f"/queue/{queue}", transaction="t")
    assert stomp.ask("COMMIT", transaction="t").cmd == "ERROR"


def test_headers_make_a_stream_and_choose_its_offset(hub, client, q):
    stomp = client(Stomp, hub)
    stomp.send(f"/queue/{q}", *numbered(3), x_queue_type="stream")
    stomp.subscribe(f"/amq/queue/{q}", ack="client", prefetch_count=10, x_stream_offset="offset=1")
    assert [(m.body, m.headers["x-stream-offset"]) for m in stomp.take(2)] == [("1", "1"), ("2", "2")]


def test_deleted_queue_ends_its_subscriber(hub, client, connect, q):
    stomp = client(Stomp, hub)
    stomp.subscribe(f"/queue/{q}")
    connect(hub).queue_delete(q)
    assert stomp.answers.get().headers["message"] == "Server cancelled subscription"


def test_frames_may_come_in_pieces_with_crlf_and_repeated_headers(hub, client, connect, q):
    raw = client(Raw, hub.ports["stomp"]).stomp_connect()
    for byte in f"\r\nSEND\r\ndestination:{q}\r\nk:1\r\nk:2\r\nreceipt:r\r\n\r\nbody\0\n".encode():
        raw.send(bytes([byte]))
    assert raw.frame() == "RECEIPT\nreceipt-id:r\n\n"
    got = get(connect(hub), q)
    assert (got.body, got.headers) == ("body", {"k": "1"})


@pytest.mark.parametrize("sent, title", [
    ("SEND\n\n", "Missing destination"), ("SEND\ndestination:/x/y\n\n", "Unknown destination"),
    ("SEND\ndestination:/queue/\n\n", "Invalid destination"), ("SEND\ndestination:/exchange/no/k\n\n", "not_found"),
    (f"SEND\ndestination:/topic/{'x' * 256}\n\n", "Invalid destination"), ("FOO\n\n", "Bad command"),
    ("SEND\ndestination:/topic/t\npriority:x\n\n", "Invalid header"), ("ACK\nid:9\n\n", "Invalid header"),
    ("SEND\ndestination:/topic/t\nuser-id:other\n\n", "precondition_failed"), ("BEGIN\n\n", "Missing transaction"),
    ("SUBSCRIBE\nid:1\ndestination:/amq/queue/no\n\n", "not_found"), ("COMMIT\ntransaction:9\n\n", "Bad transaction"),
    ("SUBSCRIBE\nid:1\ndestination:/temp-queue/t\n\n", "Invalid destination"), ("SEND\na:\\x\n\n", "Bad frame"),
    ("SUBSCRIBE\nid:1\ndestination:/topic/t\n\n\0" * 2, "Duplicated subscription identifier"),
    ("UNSUBSCRIBE\nid:9\n\n", "No subscription found"), ("SEND\ncontent-length:1\n\nxx", "Bad frame"),
    ("SEND\ncontent-length:999999999\n\n", "Bad frame"), (f"SEND\na:{'x' * 70000}\n\n", "Bad frame"),
    ("CONNECT\n\n", "Illegal command")], ids=lambda value: repr(value[:50]))
def test_bad_frame_gets_an_error_and_a_close(hub, client, sent, title):
    raw = client(Raw, hub.ports["stomp"]).stomp_connect()
    raw.send(sent.encode() + b"\0")
    assert raw.rest().decode().lstrip().startswith(f"ERROR\nmessage:{title}\n")


@pytest.mark.parametrize("sent, answer", [
    ("CONNECT\n", "Access refused for user ''"), ("SEND\n", "You must log in using CONNECT first"),
    ("CONNECT\nlogin:guest\npasscode:x\n", "Access refused for user 'guest'"),
    ("STOMP\nlogin:guest\npasscode:guest\nhost:zz\n", "Virtual host 'zz' access denied"),
    ("CONNECT\naccept-version:3\n", "Supported versions are 1.0,1.1,1.2\n")], ids=repr)
def test_login_is_needed(hub, client, sent, answer):
    raw = client(Raw, hub.ports["stomp"])
    raw.send(f"{sent}\n\0".encode())
    assert raw.rest().decode().endswith(f"\n\n{answer}\0\n")


def test_heart_beats_go_both_ways(hub, client):
    raw = client(Raw, hub.ports["stomp"]).stomp_connect("accept-version:1.0,1.1\nheart-beat:500,1000\n")
    assert "heart-beat:1000,1000\nversion:1.1\n" in raw.connected
    assert {"protocol": "STOMP 1.1"} in hub.ctl_json("list_connections", "protocol")
    assert b"\n\n\nERROR\nmessage:Heart-beat timeout\n" in raw.rest()


def test_receipts_and_subscriptions_outlast_a_failover(lab, client, connect):
    nodes = master, second, third = front_nodes(lab, 3)
    queue = declare(connect(master), QUORUM)
    wait_for_copies(nodes, queue, 3)
    sender, reader = client(Stomp, second), client(Stomp, third)
    reader.subscribe(f"/amq/queue/{queue}", ack="client")
    sender.send(f"/queue/{queue}", *numbered(20), persistent="true")
    master.kill()
    sender.send(f"/queue/{queue}", *numbered(20, 20), persistent="true")
    publish(connect(second), queue, "40")
    got = reader.take(41)
    assert [message.body for message in got] == numbered(41)
    reader.settle("ACK", got[-1])
    eventually(lambda: second.ctl_json("list_queues", "messages"), [{"messages": 0}])
