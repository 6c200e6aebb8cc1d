"""The protocol, frame by frame: the handshake, framing, ordering, heartbeats and blocking."""

import random
import socket

import pytest
from pika import spec
from support.client import ACCESS_REFUSED, NOT_ALLOWED, NOT_FOUND, consumer_count, depth, publish, unique
from support.waiting import eventually
from support.wire import BODY, GREETING, HEARTBEAT, METHOD, counted, frame, header, message, method


@pytest.mark.differs("the product is Warren")
def test_server_introduces_itself(fresh):
    start = fresh.greet()
    assert (start.version_major, start.version_minor, start.mechanisms) == (0, 9, b"PLAIN AMQPLAIN")
    assert start.server_properties["product"] == "Warren"
    assert start.server_properties["capabilities"] == dict.fromkeys([
        "publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "direct_reply_to",
        "connection.blocked", "consumer_priorities", "authentication_failure_close", "per_consumer_qos"], True)


def test_default_tuning(fresh):
    tune = fresh.log_in()
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


def test_tuning_follows_the_settings(lab, dial):
    node = lab.node({"channel_max": 5, "frame_max": 10000, "heartbeat": 7})
    tune = dial(node).log_in()
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (5, 10000, 7)
    dial(node).open(channel_max=4, frame_max=9000, heartbeat=30)
    assert node.ctl_json("list_connections", "channel_max", "frame_max", "timeout", "auth_mechanism", "ssl") == [
        {"channel_max": 4, "frame_max": 9000, "timeout": 30, "auth_mechanism": "PLAIN", "ssl": False}]


def test_amqplain(fresh):
    user, password = (counted(text.encode()) for text in (fresh.broker.user, fresh.broker.password))
    assert fresh.log_in(mechanism="AMQPLAIN", response=b"\5LOGINS" + user + b"\x08PASSWORDS" + password).frame_max


@pytest.mark.parametrize("response", ["\0guest\0wrong", "\0nobody\0guest"])
def test_refused_login_does_not_say_why(fresh, response):
    fresh.greet()
    fresh.start_ok(response=response)
    assert fresh.expect_close(ACCESS_REFUSED).reply_text == (
        "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN. For details see the broker logfile.")


def test_missing_vhost(fresh):
    fresh.log_in()
    fresh.send(method(spec.Connection.TuneOk(1, 8192, 0), 0), method(spec.Connection.Open("missing"), 0))
    close = fresh.expect_close(NOT_ALLOWED, "vhost missing not found")
    assert (close.class_id, close.method_id) == (10, 40)


@pytest.mark.differs("RabbitMQ refuses a tune-ok with zeroes")
def test_whole_conversation_may_come_in_one_write(local, fresh):
    queue = unique("q")
    fresh.send(GREETING, *(method(m, 0) for m in (spec.Connection.StartOk({}, response="\0guest\0guest"),
                                                  spec.Connection.TuneOk(0, 0, 0), spec.Connection.Open(local.vhost))),
               method(spec.Channel.Open()), method(spec.Queue.Declare(queue=queue, durable=True, nowait=True)),
               message(queue, b"body"), method(spec.Connection.Close(200, "", 0, 0), 0))
    assert [fresh.next_method(channel).NAME for channel in (0, 0, 0, 1, 0)] == [
        "Connection.Start", "Connection.Tune", "Connection.OpenOk", "Channel.OpenOk", "Connection.CloseOk"]
    assert depth(local.channel(), queue) == 1


def test_update_secret(wire):
    wire.send(frame(METHOD, 0, b"\0\x0a\0\x46" + counted(b"guest") + b"\3why"))
    assert wire.read(METHOD, 0) == b"\0\x0a\0\x47"


def test_access_request_is_answered(wire):
    assert wire.call(spec.Access.Request()).ticket in (0, 1)


def test_no_wait_forms_are_silent_and_take_effect_in_order(wire):
    queue, first, second = unique("q"), unique("x"), unique("x")
    wire.send(*map(method, [
        spec.Exchange.Declare(exchange=first, type="fanout", nowait=True),
        spec.Exchange.Declare(exchange=second, type="fanout", nowait=True),
        spec.Exchange.Bind(destination=second, source=first, nowait=True),
        spec.Queue.Declare(queue=queue, durable=True, nowait=True),
        spec.Queue.Bind(queue=queue, exchange=second, nowait=True),
        spec.Queue.Purge(queue=queue, nowait=True),
        spec.Basic.Consume(queue=queue, consumer_tag="c", nowait=True),
        spec.Basic.Cancel("c", nowait=True),
        spec.Confirm.Select(nowait=True)]), message("", b"routed", exchange=first))
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1
    assert wire.get(queue)[1] == b"routed"
    wire.send(*map(method, [spec.Exchange.Unbind(destination=second, source=first, nowait=True),
                            spec.Exchange.Delete(exchange=first, nowait=True),
                            spec.Queue.Delete(queue=queue, nowait=True),
                            spec.Queue.Declare(queue=queue, passive=True)]))
    wire.expect_close(NOT_FOUND, channel=1)


@pytest.mark.differs("RabbitMQ answers these out of order, or with 541")
def test_pipelined_requests_are_answered_in_order(wire):
    queue, exchange = unique("q"), unique("x")
    requests = [spec.Queue.Declare(queue=queue, durable=True), spec.Basic.Qos(),
                spec.Exchange.Declare(exchange=exchange, type="direct"),
                spec.Exchange.Bind(destination=exchange, source="amq.direct"),
                spec.Exchange.Unbind(destination=exchange, source="amq.direct"),
                spec.Queue.Bind(queue=queue, exchange=exchange), spec.Queue.Unbind(queue=queue, exchange=exchange),
                spec.Basic.Consume(queue=queue, consumer_tag="c"), spec.Basic.Cancel("c"), spec.Basic.Recover(True),
                spec.Tx.Select(), spec.Tx.Commit(), spec.Tx.Rollback(), spec.Queue.Purge(queue=queue),
                spec.Queue.Delete(queue=queue), spec.Exchange.Delete(exchange=exchange), spec.Channel.Flow(True)]
    wire.send(*map(method, requests))
    answers = [wire.next_method() for _ in requests]
    assert [answer.NAME for answer in answers] == [request.NAME + "Ok" for request in requests]
    assert [answer.consumer_tag for answer in answers[7:9]] == ["c", "c"]


def test_publishes_of_two_channels_may_interleave(local, wire):
    queues = {1: local.queue(), 2: local.queue()}
    wire.send(*(method(spec.Basic.Publish(routing_key=queues[n]), n) for n in queues),
              *(header(2, b"\x80\0\1%d" % n, n) for n in queues), *(frame(BODY, n, b"%d" % n) for n in (1, 2, 2, 1)))
    assert [wire.get(queues[n], n) for n in queues] == [(b"\x80\0\x011", b"11"), (b"\x80\0\x012", b"22")]


@pytest.mark.parametrize("size", [8184, 8185, 3_000_000])
def test_body_is_split_anew_for_each_connection(local, dial, wire, size):
    queue, body = local.queue(), random.Random(size).randbytes(size)
    writer = dial(local.node, local.vhost).open(frame_max=131072)
    writer.call(spec.Confirm.Select())
    writer.send(message(queue, body, piece=131064))
    writer.expect(spec.Basic.Ack)
    assert wire.get(queue)[1] == body


@pytest.mark.differs("RabbitMQ 4.2 fails with 541 on a long name that is not ASCII")
def test_channel_number_is_free_again_after_an_error(local, wire):
    queue = local.queue()
    wire.send(method(spec.Queue.Declare(queue="é" * 127, passive=True)), message(queue, b"discarded"))
    close = wire.expect_close(NOT_FOUND, "NOT_FOUND - no queue 'éé", channel=1)
    assert (close.class_id, close.method_id, close.reply_text[-4:]) == (50, 10, "é...")
    wire.send(method(spec.Channel.CloseOk()))
    wire.call(spec.Channel.Open())
    assert wire.call(spec.Queue.Declare(queue=queue, passive=True)).message_count == 0


def test_cancellation_is_sent_only_to_clients_that_understand_it(local, fresh, wire):
    queue = local.queue()
    fresh.open(capabilities=())
    for client in (fresh, wire):
        client.call(spec.Basic.Consume(queue=queue, consumer_tag="c"))
    local.channel().queue_delete(queue)
    assert wire.expect(spec.Basic.Cancel).consumer_tag == "c"
    fresh.call(spec.Basic.Qos())


@pytest.mark.differs("RabbitMQ may drop what is unread when a socket closes")
def test_messages_outlive_a_publisher_that_just_leaves(site, ch, dial):
    queue, wire = site.queue(), dial(site.node, site.vhost).open()
    wire.send(method(spec.Queue.Bind(queue=queue, exchange="amq.direct", nowait=True)),
              message(queue, bytes(1000), b"\x10\0\2") * 10000)
    wire.socket.shutdown(socket.SHUT_WR)
    eventually(lambda: depth(ch, queue), 10000)


def test_silent_client_gets_heartbeats_and_is_dropped_while_a_beating_one_stays(local, dial, fresh):
    beating, silent = dial(local.node, local.vhost).open(heartbeat=1), fresh.open(heartbeat=1)
    queue, watcher = local.queue(), local.channel()
    silent.call(spec.Basic.Consume(queue=queue))

    def beat_and_count():
        beating.send(frame(HEARTBEAT, 0))
        return consumer_count(watcher, queue)

    assert silent.read_frame() == (HEARTBEAT, 0, b"")
    eventually(beat_and_count, 0)
    beating.call(spec.Basic.Qos())


def block(node, wire, queue):
    node.ctl("set_vm_memory_high_watermark", "absolute", "1")
    wire.send(message(queue, b"blocked"))
    assert "memory" in wire.expect(spec.Connection.Blocked, 0).reason


def test_blocked_publisher_can_ack_and_need_not_beat(node, connect, dial):
    ch, wire = connect(node), dial(node).open(heartbeat=1)
    wire.call(spec.Queue.Declare(queue="q"))
    publish(ch, "q", "first", "second")
    wire.call(spec.Basic.Qos(prefetch_count=1))
    wire.call(spec.Basic.Consume(queue="q"))
    assert (wire.expect(spec.Basic.Deliver).delivery_tag, wire.content()[1]) == (1, b"first")
    block(node, wire, "q")
    wire.send(method(spec.Basic.Ack(1)))
    assert (wire.expect(spec.Basic.Deliver).delivery_tag, wire.content()[1]) == (2, b"second")
    assert [wire.read_frame()[0] for _ in range(6)] == [HEARTBEAT] * 6
    assert depth(ch, "q") == 0
    node.ctl("set_vm_memory_high_watermark", "0.9")
    wire.expect(spec.Connection.Unblocked, 0)
    eventually(lambda: depth(ch, "q"), 1)


@pytest.mark.parametrize("receives", [False, True])
def test_blocked_publisher_is_seen_to_leave(node, dial, receives):
    wire = dial(node).open()
    wire.call(spec.Queue.Declare(queue="q"))
    if receives:
        wire.call(spec.Basic.Consume(queue="q"))
    block(node, wire, "q")
    wire.close()
    eventually(lambda: node.ctl_json("list_connections"), [])


def test_stopping_node_tells_its_clients(node, dial):
    wire = dial(node).open()
    node.stop()
    wire.expect_close(320, "CONNECTION_FORCED")
    assert wire.rest() == b""
