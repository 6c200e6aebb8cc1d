"""MQTT 3.1.1 and 5, with Paho and mosquitto's clients."""

import ssl
import struct

import pytest
from support.client import declare, depth, exists, get, numbered, publish, unique
from support.fronts import Mqtt, Raw, front_nodes, packet, properties, text
from support.mirrors import wait_for_copies
from support.nodes import HOST, run
from support.waiting import eventually

LASTING = {"clean": False, "SessionExpiryInterval": 600}
both_versions = pytest.mark.parametrize("version", [4, 5])


@pytest.fixture
def t():
    """A topic of the test's own."""
    return unique("t")


def tap(channel, key, arguments=None):
    queue = declare(channel, arguments)
    channel.queue_bind(queue, "amq.topic", key)
    return queue


def subscribed_raw(client, node, topic, **options):
    raw = client(Raw, node.ports["mqtt"]).mqtt_connect(**options)
    raw.send(packet(0x82, b"\0\1\0" + text(topic) + b"\1"))
    assert raw.packet() == (0x90, b"\0\1\0\1")
    return raw


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv5"])
def test_mosquitto_clients_exchange_a_retained_message(hub, t, version):
    common = ("-h", HOST, "-p", hub.ports["mqtt"], "-u", "guest", "-P", "guest", "-V", version, "-q", 1)
    assert run("mosquitto_pub", *common, "-t", f"{t}/a/b", "-m", "hello", "-r").returncode == 0
    assert run("mosquitto_sub", *common, "-t", f"{t}/+/#", "-C", 1, "-v").stdout == f"{t}/a/b hello\n"


@both_versions
def test_qos_is_the_lower_of_both_sides(hub, client, t, version):
    high, low, sender = (client(Mqtt, hub, version=version) for _ in range(3))
    assert (high.subscribe(t, 2), low.subscribe(t, 0)) == (1, 0)
    sender.publish(t, "one", qos=1)
    sender.publish(t, "zero", qos=0)
    assert [(m.payload, m.qos) for m in high.take(2)] == [(b"one", 1), (b"zero", 0)]
    assert [m.qos for m in low.take(2)] == [0, 0]


def test_qos_2_is_downgraded_in_3_1_1(hub, client, t):
    mqtt = client(Mqtt, hub, version=4)
    mqtt.subscribe(t, 2)
    mqtt.publish(t, "x", qos=2)
    assert mqtt.take()[0].qos == 1


@pytest.mark.parametrize("retained", [False, True])
def test_wildcards(hub, client, t, retained):
    topics = ["a", "a/b", "a/b/c", "a//c", "b/b", "a/"]
    expected = {"a/#": ["a", "a/b", "a/b/c", "a//c", "a/"], "a/+": ["a/b", "a/"], "+/b": ["a/b", "b/b"],
                "a/+/c": ["a/b/c", "a//c"], "a/b": ["a/b"], "#": topics}
    sender, readers = client(Mqtt, hub), {pattern: client(Mqtt, hub) for pattern in expected}
    steps = [lambda: [reader.subscribe(f"{t}/{pattern}") for pattern, reader in readers.items()],
             lambda: [sender.publish(f"{t}/{topic}", topic, retain=retained) for topic in topics]]
    for step in steps[::-1] if retained else steps:
        step()
    for pattern, reader in readers.items():
        reader.subscribe(f"{t}-end")
        sender.publish(f"{t}-end", "end")
        *got, last = reader.take(len(expected[pattern]) + 1)
        assert sorted(m.topic for m in got) == sorted(f"{t}/{topic}" for topic in expected[pattern])
        assert ({m.retain for m in got}, last.payload) == ({retained}, b"end")
        reader.unsubscribe(f"{t}-end")


def test_leading_wildcards_do_not_match_dollar_topics(hub, client, t):
    mqtt = client(Mqtt, hub)
    mqtt.publish(f"$x/{t}", "kept", retain=True)
    mqtt.subscribe(f"+/{t}")
    mqtt.publish(f"$x/{t}", "live")
    mqtt.publish(f"x/{t}", "plain")
    assert mqtt.texts() == ["plain"]


def test_retained_message_is_replaced_and_removed(hub, client, t):
    mqtt = client(Mqtt, hub)
    mqtt.publish(t, "old", "new", qos=0, retain=True)
    mqtt.subscribe(t)
    assert mqtt.texts() == ["new"]
    mqtt.subscribe(t, retainHandling=1)
    mqtt.subscribe(t, retainHandling=2)
    mqtt.publish(t, "", retain=True)
    assert [(m.payload, m.retain) for m in mqtt.take()] == [(b"", False)]
    mqtt.subscribe(t)
    assert mqtt.quiet()


def test_many_retained_messages_respect_the_receive_maximum(hub, client, t):
    sender = client(Mqtt, hub)
    for n in range(300):
        sender.paho.publish(f"{t}/{n}", "x" * 5000, 1, retain=True)
    sender.publish(t, "last", retain=True)
    raw = subscribed_raw(client, hub, f"{t}/+", properties=b"\x21\0\2")
    topics = set()
    for _ in range(150):
        pair = [raw.packet()[1], raw.packet()[1]]
        raw.send(packet(0xC0))
        assert raw.packet() == (0xD0, b"")
        for body in pair:
            end = 2 + body[1]
            topics.add(body[2:end])
            raw.send(packet(0x40, body[end:end + 2]))
    assert len(topics) == 300


def test_retained_messages_have_bounded_room(lab, client):
    (node,) = front_nodes(lab, settings={"mqtt.max_retained_size": 3000})
    raw = client(Raw, node.ports["mqtt"]).mqtt_connect()

    def retain(topic, payload, expiry=b"\0"):
        raw.send(packet(0x33, text(topic) + b"\0\1" + expiry + payload))
        return raw.packet()[1][2]

    assert [retain(topic, b"x" * 1000) for topic in "abca"] == [0x10, 0x10, 0x97, 0x10]
    assert [retain("a", b""), retain("c", b"x" * 1000, expiry=b"\5\2\0\0\0\0")] == [0x10, 0x10]
    eventually(lambda: retain("d", b"x" * 1000), 0x10)


def test_properties_cross_between_mqtt_clients_unchanged(hub, client, t):
    sent = {"PayloadFormatIndicator": 1, "ContentType": "c" * 300, "ResponseTopic": "a.b/c",
            "CorrelationData": b"\xff\0", "UserProperty": [("k", "1"), ("CC", "2"), ("k", "3")]}
    mqtt = client(Mqtt, hub)
    mqtt.subscribe(f"{t}/v1.2")
    mqtt.publish(f"{t}/v1.2", "x", properties=properties("PUBLISH", MessageExpiryInterval=100, **sent))
    (got,) = mqtt.take()
    assert got.topic == f"{t}/v1.2"
    assert {name: getattr(got.properties, name) for name in sent} == sent
    assert 90 < got.properties.MessageExpiryInterval <= 100


def test_properties_cross_to_amqp_and_back(hub, client, connect, t):
    channel, mqtt = connect(hub), client(Mqtt, hub)
    queue = tap(channel, f"{t}.*")
    mqtt.publish(f"{t}/a", "up", properties=properties(
        "PUBLISH", ContentType="text/plain", CorrelationData=b"id", ResponseTopic="re/ply", MessageExpiryInterval=60,
        UserProperty=[("k", "v")]))
    up = get(channel, queue)
    assert (up.method.routing_key, up.headers) == (f"{t}.a", {"k": "v", "x-reply-to-topic": "re.ply"})
    assert [getattr(up.properties, name) for name in ("content_type", "correlation_id", "expiration", "delivery_mode")
            ] == ["text/plain", "id", "60000", 2]
    mqtt.subscribe(f"{t}/#")
    publish(channel, f"{t}.b+", "down", exchange="amq.topic", content_type="c", correlation_id="i",
            headers={"s": "t", "n": 5, "b": True, "l": [1], "x-reply-to-topic": "u.v", "x-mqtt-topic": "forged",
                     "x-mqtt-properties": "junk"})
    (down,) = mqtt.take()
    assert (down.topic, down.qos) == (f"{t}/b_", 1)
    assert down.properties.json() == {"UserProperty": [("s", "t"), ("n", "5"), ("b", "true")], "ResponseTopic": "u/v",
                                      "CorrelationData": b"i".hex(), "ContentType": "c"}


def test_routing_key_that_is_not_utf_8_makes_a_valid_topic(hub, client, connect, t):
    raw = subscribed_raw(client, hub, f"{t}/#")
    connect(hub).basic_publish("amq.topic", f"{t}.é".encode() + b"\xff.\xc3", b"x")
    assert raw.packet() == (0x30, text(f"{t}/é_/_") + b"\0x")


def test_each_matching_subscription_adds_its_identifier_once(hub, client, t):
    def identifiers(topic):
        mqtt.publish(f"{t}/{topic}", "x")
        return sorted(mqtt.take()[0].properties.SubscriptionIdentifier)

    mqtt = client(Mqtt, hub)
    for number, pattern in enumerate(["a", "+", "b", "#", "a", "a/+"], 1):
        mqtt.subscribe(f"{t}/{pattern}", properties=properties("SUBSCRIBE", SubscriptionIdentifier=number))
    assert [identifiers(topic) for topic in ("a", "b", "*", "a/b")] == [[2, 4, 5], [2, 3, 4], [2, 4], [4, 6]]
    for pattern in "a", "#":
        mqtt.unsubscribe(f"{t}/{pattern}")
    assert identifiers("a") == [2]


def test_subscription_options_last_with_the_session(hub, client, t):
    first, other = client(Mqtt, hub, **LASTING), client(Mqtt, hub)
    first.subscribe(t, noLocal=True, retainAsPublished=True,
                    properties=properties("SUBSCRIBE", SubscriptionIdentifier=300))
    first.leave()
    again = client(Mqtt, hub, first.id, **LASTING)
    again.publish(t, "own")
    other.publish(t, "other", retain=True)
    (got,) = again.take()
    assert (got.payload, got.retain, got.properties.SubscriptionIdentifier) == (b"other", True, [300])


def test_subscribing_again_replaces_and_unsubscribing_ends(hub, client, t):
    mqtt = client(Mqtt, hub)
    mqtt.subscribe(t, 1)
    mqtt.subscribe(t, 0)
    mqtt.publish(t, "a", "b")
    assert [(m.payload, m.qos) for m in mqtt.take(2)] == [(b"a", 0), (b"b", 0)]
    mqtt.unsubscribe(t)
    mqtt.publish(t, "c")
    assert mqtt.quiet()


def test_aliases_reason_codes_and_packet_size(hub, client, t):
    raw = subscribed_raw(client, hub, t, properties=b"\x27\0\0\0\x40")
    raw.send(packet(0x30, text(t) + b"\3\x23\0\1" + b"x" * 64) + packet(0x30, text("") + b"\3\x23\0\1small"))
    assert raw.packet() == (0x30, text(t) + b"\0small")
    raw.send(packet(0x82, b"\0\2\0" + text("a/#/b") + b"\0" + text("$share/g/t") + b"\0" + text("x" * 256) + b"\0")
             + packet(0xA2, b"\0\3\0" + text("never") + text(t)) + packet(0x32, text(t) + b"\0\4\0"))
    assert [raw.packet() for _ in range(3)] == [
        (0x90, b"\0\2\0\x8f\x9e\x8f"), (0xB0, b"\0\3\0\x11\0"), (0x40, b"\0\4\x10")]


@pytest.mark.parametrize("sent, reason", [
    (packet(0x34, text("t") + b"\0\1\0"), 0x9B), (packet(0x30, text("a/+") + b"\0"), 0x90),
    (packet(0x30, text("x" * 256) + b"\0"), 0x90), (packet(0x30, text(b"\xff") + b"\0"), 0x81),
    (packet(0x30, text("t") + b"\3\x23\0\x11"), 0x94), (packet(0x30, text("") + b"\3\x23\0\1"), 0x82),
    (packet(0x32, text("t") + b"\0\0\0"), 0x81), (packet(0x82, b"\0\1\0"), 0x81), (packet(0x10), 0x82),
    (packet(0xD0), 0x82), (b"\x30\xff\xff\xff\xff\xff", 0x81), (b"\x30\xff\xff\xff\x7f", 0x95),
    (packet(0xE0, b"\0\5\x11\0\0\0\1"), 0x82)], ids=repr)
def test_bad_packet_ends_only_its_connection(hub, client, sent, reason):
    raw, bystander = (client(Raw, hub.ports["mqtt"]).mqtt_connect() for _ in range(2))
    raw.send(sent)
    assert raw.rest() == packet(0xE0, bytes([reason, 0]))
    bystander.send(packet(0xC0))
    assert bystander.packet() == (0xD0, b"")


@pytest.mark.parametrize("version, refusal", [(4, 4), (5, 0x86)])
def test_login_is_needed(hub, client, version, refusal):
    assert client(Mqtt, hub, version=version, password="wrong").connack == refusal
    assert client(Mqtt, hub, version=version, user=None).connack == refusal
    assert client(Mqtt, hub, version=version, user="missing:guest").connack == refusal


def test_vhost_comes_from_the_user_name_and_permissions_hold(hub, client, t):
    vhost, user = unique("v"), unique("u")
    hub.add_vhost(vhost)
    hub.ctl("add_user", user, "pw")
    assert client(Mqtt, hub, user=f"{vhost}:{user}", password="pw").connack == 0x87
    hub.ctl("set_permissions", "-p", vhost, user, "own", "own|amq.topic", "own|amq.topic")
    hub.ctl("set_topic_permissions", "-p", vhost, user, "amq.topic", "^ok", "^ok")
    client(Mqtt, hub).publish("ok", "elsewhere", retain=True)
    victim = client(Mqtt, hub, "victim", user=f"{vhost}:guest", **LASTING)
    victim.subscribe("secret")
    assert client(Mqtt, hub, "victim", user=f"{vhost}:{user}", password="pw").connack == 0x87
    mqtt = client(Mqtt, hub, "own", user=f"{vhost}:{user}", password="pw")
    assert (mqtt.subscribe("secret"), mqtt.subscribe("ok")) == (0x87, 1)
    mqtt.paho.publish("secret", "refused", 1, retain=True)
    mqtt.until(lambda: mqtt.ended, "the refusal")
    victim.subscribe("secret")
    assert (mqtt.messages, victim.quiet(), victim.ended) == ([], True, None)


def test_topic_permissions_may_name_the_client_id(hub, client, t):
    hub.ctl("add_user", t, "pw")
    hub.ctl("set_permissions", t, ".*", ".*", ".*")
    hub.ctl("set_topic_permissions", t, "amq.topic", *[r"^{username}\.{client_id}$"] * 2)
    watcher = client(Mqtt, hub)
    watcher.subscribe(f"{t}/#")
    devices = [client(Mqtt, hub, name, user=t, password="pw", will={"topic": f"{t}/a", "payload": name})
               for name in (".*", "a")]
    assert [device.subscribe(f"{t}/a") for device in devices] == [0x87, 1]
    for device in devices:
        device.drop()
    assert watcher.texts() == ["a"] and watcher.quiet()


def test_refused_publish_is_never_acknowledged_as_taken(hub, client, connect, t):
    tap(connect(hub), t, {"x-max-length": 1, "x-overflow": "reject-publish"})
    modern, old = (client(Raw, hub.ports["mqtt"]).mqtt_connect(version=version) for version in (5, 4))
    modern.send(packet(0x32, text(t) + b"\0\1\0") + packet(0x32, text(t) + b"\0\2\0"))
    assert [modern.packet(), modern.packet()] == [(0x40, b"\0\1"), (0x40, b"\0\2\x83")]
    old.send(packet(0x32, text(t) + b"\0\1"))
    assert old.rest() == b""


def test_persistent_session_redelivers_and_a_clean_start_ends_it(hub, client, connect, t):
    name, sender = unique("c"), client(Mqtt, hub)
    raw = subscribed_raw(client, hub, t, client_id=name, clean=False, properties=b"\x11\0\0\1\0")
    sender.publish(t, "seen")
    raw.packet()
    raw.drop()
    again = client(Mqtt, hub, name, version=4, clean=False)
    assert (again.present, [(m.payload, m.dup) for m in again.take()]) == (1, [(b"seen", True)])
    again.leave()
    sender.publish(t, "lost")
    assert depth(connect(hub), f"mqtt-subscription-{name}qos1") == 1
    fresh = client(Mqtt, hub, name, version=4)
    assert (fresh.present, fresh.quiet(), exists(connect(hub), f"mqtt-subscription-{name}qos1")) == (0, True, False)


def test_late_acknowledgement_settles_no_other_message(hub, client, t):
    lasting = {"client_id": unique("c"), "clean": False, "properties": b"\x11\0\0\1\0"}
    first = subscribed_raw(client, hub, t, **lasting)
    client(Mqtt, hub).publish(t, "a", "b")
    ids = [first.packet()[1][2 + len(t):][:2] for _ in "ab"]
    first.send(packet(0x40, ids[0]) + packet(0xE0))
    first.rest()
    second = client(Raw, hub.ports["mqtt"]).mqtt_connect(**lasting)
    if second.packet()[1][2 + len(t):][:2] == ids[0]:  # By chance, once in 32,768 times.
        second = client(Raw, hub.ports["mqtt"]).mqtt_connect(**lasting)
        second.packet()
    second.send(packet(0x40, ids[0]) + packet(0xE0))
    second.rest()
    assert client(Mqtt, hub, lasting["client_id"], **LASTING).texts() == ["b"]


@pytest.mark.parametrize("away", [False, True])
def test_session_that_lost_a_queue_is_not_present(hub, client, connect, t, away):
    mqtt = client(Mqtt, hub, **LASTING)
    assert (mqtt.subscribe(t, 1), mqtt.subscribe(f"{t}/0", 0)) == (1, 0)
    if away:
        mqtt.leave()
    connect(hub).queue_delete(f"mqtt-subscription-{mqtt.id}qos1")
    mqtt.until(lambda: mqtt.ended, "the end of the connection")
    told = client(Mqtt, hub, mqtt.id, **LASTING)
    told.leave()
    assert (told.present, client(Mqtt, hub, mqtt.id, **LASTING).present) == (0, 1)


def test_sessions_expire_and_delayed_wills_wait(hub, client, connect, t):
    def delayed(payload, delay_s, expiry_s):
        will = {"topic": t, "payload": payload, "properties": properties("WILLMESSAGE", WillDelayInterval=delay_s)}
        return client(Mqtt, hub, will=will, SessionExpiryInterval=expiry_s)

    watcher = client(Mqtt, hub)
    watcher.subscribe(t)
    back, late, expiring = delayed("back", 1, 600), delayed("late", 1, 600), delayed("expired", 600, 1)
    expiring.subscribe("x")
    for each in back, late, expiring:
        each.drop()
    client(Mqtt, hub, back.id, **LASTING)
    assert sorted(watcher.texts(2)) == ["expired", "late"] and watcher.quiet()
    eventually(lambda: exists(connect(hub), f"mqtt-subscription-{expiring.id}qos1"), False)
    assert client(Mqtt, hub, expiring.id, **LASTING).present == 0


@both_versions
def test_will_is_published_unless_the_client_says_goodbye(hub, client, t, version):
    watcher = client(Mqtt, hub)
    watcher.subscribe(t)
    client(Mqtt, hub, t, version, will={"topic": t, "payload": "polite"}).leave()
    client(Mqtt, hub, t, version, will={"topic": t, "payload": "ousted", "qos": 1})
    client(Mqtt, hub, t, version, will={"topic": t, "payload": "dropped", "qos": 1, "retain": True}).drop()
    assert watcher.texts(2) == ["ousted", "dropped"]
    watcher.subscribe(t)
    assert watcher.texts() == ["dropped"] and watcher.quiet()


def test_silence_ends_a_connection(hub, client):
    assert client(Raw, hub.ports["mqtt"]).mqtt_connect(keep_alive=1).rest() == packet(0xE0, b"\x8d\0")


def test_operators_see_and_close_connections(hub, client):
    mqtt = client(Mqtt, hub, "")
    (row,) = [row for row in hub.ctl_json("list_connections", "name", "protocol", "client_properties")
              if row["client_properties"] == {"client_id": mqtt.offered.AssignedClientIdentifier}]
    assert row["protocol"] == "MQTT 5-0"
    hub.ctl("close_connection", row["name"], "bye")
    mqtt.until(lambda: mqtt.ended, "the close")
    assert {"mqtt", "stomp", "http/web-mqtt"} < {row["protocol"] for row in hub.ctl_json("listeners")}


def test_slow_reader_leaves_its_backlog_in_the_queue(hub, client, connect, t):
    raw = client(Raw, hub.ports["mqtt"]).mqtt_connect(t)
    raw.send(packet(0x82, b"\0\1\0" + text(t) + b"\0"))
    raw.packet()
    client(Mqtt, hub).publish(t, *[struct.pack(">I", n) * 25000 for n in range(300)])
    rows = hub.ctl_json("list_queues", "name", "messages")
    assert [row["messages"] > 100 for row in rows if t in row["name"]] == [True]
    assert [raw.packet()[1][-4:] for _ in range(300)] == [struct.pack(">I", n) for n in range(300)]


def test_alarm_blocks_publishers_until_it_clears(lab, client):
    (node,) = front_nodes(lab)
    mqtt, raw = client(Mqtt, node), client(Raw, node.ports["mqtt"]).mqtt_connect()
    large = packet(0x32, text("t") + b"\0\1\0" + bytes(1000000))
    node.ctl("set_vm_memory_high_watermark", "absolute", "1MB")
    eventually(lambda: node.ctl_json("list_connections", "state"), [{"state": "blocking"}] * 2)
    raw.send(large[:200000])
    sent = mqtt.paho.publish("t", "x", 1)
    eventually(lambda: node.ctl_json("list_connections", "state"), [{"state": "blocked"}] * 2)
    assert mqtt.quiet() and not sent.is_published()
    node.ctl("set_vm_memory_high_watermark", "0.9")
    mqtt.until(sent.is_published, "the PUBACK")
    raw.send(large[200000:])
    assert raw.packet() == (0x40, b"\0\1\x10")


def test_tls_with_a_certificate_as_login(lab, client, pki):
    port, web_port = lab.port(), lab.port()
    node = lab.node({"mqtt.listeners.ssl.default": port, "web_mqtt.ssl.port": web_port, "mqtt.ssl_cert_login": "true",
                     "ssl_options.verify": "verify_peer", "ssl_cert_login_from": "common_name", "default_user": "deep",
                     "ssl_options.cacertfile": pki / "ca.pem", "ssl_options.certfile": pki / "server.pem",
                     "ssl_options.keyfile": pki / "server.key"})
    context = ssl.create_default_context(cafile=pki / "ca.pem")
    assert client(Mqtt, node, port=port, tls=context, user=None).connack == 0x86
    context.load_cert_chain(pki / "deep.pem", pki / "deep.key")
    plain = client(Mqtt, node, port=port, tls=context, user=None)
    web = client(Mqtt, node, port=web_port, tls=context, user=None, transport="websockets")
    plain.subscribe("t")
    web.publish("t", "x" * 100000)
    assert plain.texts() == ["x" * 100000]


def test_client_id_is_taken_over_across_nodes(lab, client):
    first, second, _ = front_nodes(lab, 3)
    for options in {"clean": False, "properties": b"\x11\0\0\1\0"}, {}:
        old = subscribed_raw(client, first, "t", client_id="id", **options)
        new = client(Mqtt, second, "id", **LASTING)
        assert (old.rest(), new.present) == (packet(0xE0, b"\x8e\0"), bool(options))
        assert new.subscribe("t") == 1


def test_connection_that_takes_over_gets_the_same_messages_in_order(lab, client):
    nodes = first, second, _ = front_nodes(lab, 3)
    home = client(Mqtt, first, "id", **LASTING)
    home.subscribe("t")
    wait_for_copies(nodes, "mqtt-subscription-idqos1", 3)
    old = client(Raw, second.ports["mqtt"]).mqtt_connect("id", clean=False, properties=b"\x11\0\0\1\0")
    client(Mqtt, first).publish("t", *numbered(30))
    old.packet()
    second.pause()
    got = client(Mqtt, first, "id", **LASTING).take(30)
    second.resume()
    assert [m.payload.decode() for m in got] == numbered(30)
    assert (got[0].dup, got[0].properties.json()) == (True, {})


def test_sessions_retained_messages_and_wills_survive_a_kill_and_a_full_restart(lab, client):
    nodes = doomed, second, third = front_nodes(lab, 3)
    away = client(Mqtt, doomed, "away", **LASTING)
    away.subscribe("data/#")
    away.leave()
    stays = client(Mqtt, doomed, "stays", **LASTING)
    stays.subscribe("data/#")
    stays = client(Mqtt, third, "stays", **LASTING)
    for name in "away", "stays":
        wait_for_copies(nodes, f"mqtt-subscription-{name}qos1", 3)
    client(Mqtt, doomed, will={"topic": "data/will", "payload": "gone", "qos": 1}).publish("kept", "v", retain=True)
    sender = client(Mqtt, second)
    sender.publish("data/n", *numbered(50))
    doomed.kill()
    sender.publish("data/n", *numbered(50, 50))
    assert [each for each in stays.texts(101) if each != "gone"] == numbered(100)
    for node in second, third:
        node.kill()
    for node in nodes:
        node.start(wait=False)
    doomed.wait_ready()
    back = client(Mqtt, doomed, "away", **LASTING)
    assert back.present and [each for each in back.texts(101) if each != "gone"] == numbered(100)
    back.subscribe("+")
    assert back.texts() == ["v"]
