"""Bad input closes the one connection that sent it, with the right code."""

import pytest
from pika import spec
from support.client import ACCESS_REFUSED, NOT_ALLOWED, NOT_IMPLEMENTED, PRECONDITION_FAILED, depth
from support.wire import (
    BODY, CHANNEL_ERROR, COMMAND_INVALID, FRAME_ERROR, GREETING, HEADER, HEARTBEAT, METHOD, UNEXPECTED_FRAME,
    counted, frame, header, message, method,
)

RESOURCE_ERROR = 506
PUBLISH = method(spec.Basic.Publish(routing_key="k"))
SILENT = pytest.mark.differs("RabbitMQ gives no reply code for this, or 541")


def nested(levels):
    table = b""
    for _ in range(levels - 1):
        table = b"\1aF" + counted(table)
    return counted(table)


def declaration(name, table):
    return frame(METHOD, 1, b"\0\x32\0\x0a\0\0" + bytes([len(name)]) + name + b"\2" + table)


def case(name, code, *frames, marks=()):
    return pytest.param(code, frames, id=name, marks=marks)


@pytest.mark.parametrize(("code", "frames"), [
    case("wrong end marker", FRAME_ERROR, PUBLISH[:-1] + b"x"),
    case("unknown frame type", FRAME_ERROR, frame(9, 1)),
    case("frame over frame_max", FRAME_ERROR, frame(BODY, 1, bytes(9000))),
    case("frame that announces 4 GiB", FRAME_ERROR, b"\3\0\1\xff\xff\xff\xff"),
    case("method cut short", FRAME_ERROR, frame(METHOD, 1, b"\0\x3c\0\x0a\0")),
    case("publish cut short", FRAME_ERROR, frame(METHOD, 1, PUBLISH[7:-2])),
    case("ack cut short", FRAME_ERROR, frame(METHOD, 1, b"\0\x3c\0\x50\0")),
    case("name that is not UTF-8", FRAME_ERROR, declaration(b"q\xff", nested(1))),
    case("unknown method", FRAME_ERROR, frame(METHOD, 1, b"\0\x3c\0\xff"), marks=SILENT),
    case("unknown field type", FRAME_ERROR, declaration(b"q", counted(b"\1aZ")), marks=SILENT),
    case("table longer than its frame", FRAME_ERROR, declaration(b"q", b"\xff\xff\xff\xff"), marks=SILENT),
    case("arguments too deep", FRAME_ERROR, declaration(b"q", nested(65)), marks=SILENT),
    case("headers too deep", FRAME_ERROR, message("k", b"", b"\x20\0" + nested(65)), marks=SILENT),
    case("properties cut short", FRAME_ERROR, message("k", b"", b"\x80\0"), marks=SILENT),
    case("header cut short", FRAME_ERROR, PUBLISH, frame(HEADER, 1, b"\0\x3c"), marks=SILENT),
    case("body longer than announced", FRAME_ERROR, PUBLISH, header(2), frame(BODY, 1, b"abc"), marks=SILENT),
    case("method of the server", COMMAND_INVALID, method(spec.Basic.QosOk())),
    case("connection method on a channel", COMMAND_INVALID, method(spec.Connection.Open())),
    case("channel method on channel 0", CHANNEL_ERROR, method(spec.Basic.Qos(), 0)),
    case("channel that is not open", CHANNEL_ERROR, method(spec.Basic.Qos(), 3)),
    case("second channel.open", CHANNEL_ERROR, method(spec.Channel.Open())),
    case("second connection.open", CHANNEL_ERROR, method(spec.Connection.Open(), 0)),
    case("heartbeat on a channel", UNEXPECTED_FRAME, frame(HEARTBEAT, 1)),
    case("heartbeat with a payload", FRAME_ERROR, frame(HEARTBEAT, 0, b"x")),
    case("body on a channel that is not open", UNEXPECTED_FRAME, frame(BODY, 3, b"x")),
    case("header on channel 0", UNEXPECTED_FRAME, header(1, channel=0)),
    case("header without a publish", UNEXPECTED_FRAME, header(1)),
    case("body without a header", UNEXPECTED_FRAME, PUBLISH, frame(BODY, 1, b"x")),
    case("method inside a body", UNEXPECTED_FRAME, PUBLISH, header(1), PUBLISH),
    case("header of another class", UNEXPECTED_FRAME, PUBLISH, header(0, class_id=50)),
    case("prefetch by size", NOT_IMPLEMENTED, method(spec.Basic.Qos(prefetch_size=1))),
    case("recover without requeue", NOT_IMPLEMENTED, method(spec.Basic.Recover(requeue=False))),
])
def test_bad_frames_close_only_their_connection(wire, fresh, code, frames):
    bystander = fresh.open()
    wire.send(*frames)
    wire.expect_close(code)
    bystander.call(spec.Basic.Qos())


@pytest.mark.differs("RabbitMQ resets the socket")
class TestHandshake:
    @pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\0\1\0\0", b"\x16\3\1\2\0\1\0\1"])
    def test_other_protocol_is_told_ours(self, fresh, greeting):
        fresh.send(greeting)
        assert fresh.rest() == GREETING

    @pytest.mark.parametrize(("code", "frames"), [
        case("skipped login", CHANNEL_ERROR, method(spec.Connection.Open(), 0)),
        case("channel before the login", CHANNEL_ERROR, method(spec.Channel.Open())),
        case("heartbeat before the login", UNEXPECTED_FRAME, frame(HEARTBEAT, 0)),
        case("large frame before the login", FRAME_ERROR, b"\1\0\0\0\0\x20\1"),
    ])
    def test_only_a_small_start_ok_may_come_first(self, fresh, code, frames):
        fresh.greet()
        fresh.send(*frames)
        fresh.expect_close(code)
        assert fresh.rest() == b""

    @pytest.mark.parametrize(("mechanism", "response", "code"), [
        ("OTHER", "", COMMAND_INVALID), ("EXTERNAL", "guest", COMMAND_INVALID), ("PLAIN", "guest", ACCESS_REFUSED),
        ("PLAIN", "", ACCESS_REFUSED), ("PLAIN", "other\0guest\0guest", ACCESS_REFUSED),
        ("PLAIN", "\0guest\0guest\0", ACCESS_REFUSED), ("AMQPLAIN", "\5LOGINS", ACCESS_REFUSED)])
    def test_bad_login(self, fresh, mechanism, response, code):
        fresh.greet()
        fresh.start_ok(mechanism, response)
        fresh.expect_close(code)
        assert fresh.rest() == b""

    def test_refusal_is_silent_to_a_client_that_would_not_understand_it(self, fresh):
        fresh.greet()
        fresh.start_ok(response="\0guest\0wrong", capabilities=())
        assert fresh.rest() == b""

    @pytest.mark.parametrize(("channel_max", "frame_max", "text"), [
        (2048, 4096, "channel_max = 2048 is higher"), (1, 4095, "frame_max = 4095 is lower"),
        (1, 131073, "frame_max = 131073 is higher")])
    def test_tuning_beyond_the_limits(self, fresh, channel_max, frame_max, text):
        fresh.log_in()
        fresh.send(method(spec.Connection.TuneOk(channel_max, frame_max, 0), 0))
        fresh.expect_close(NOT_ALLOWED, text)


def test_closing_connection_discards_frames_until_close_ok(local, wire):
    queue = local.queue()
    wire.send(method(spec.Channel.Open()))
    wire.expect_close(CHANNEL_ERROR)
    wire.send(message(queue, b"late", channel=2), method(spec.Connection.CloseOk(), 0))
    assert depth(local.channel(), queue) == 0


def test_channel_max_counts_open_channels(fresh):
    fresh.open(channels=2, channel_max=2)
    fresh.call(spec.Channel.Close(200, "", 0, 0))
    fresh.call(spec.Channel.Open())
    fresh.send(method(spec.Channel.Open(), 3))
    fresh.expect_close(NOT_ALLOWED, "channel_max (2)")


def test_unfinished_handshakes_time_out(lab, dial):
    node = lab.node({"handshake_timeout": 1000})
    silent, partial, greeted = dial(node), dial(node), dial(node)
    partial.send(GREETING[:4])
    greeted.greet()
    assert [wire.rest() for wire in (silent, partial, greeted)] == [b""] * 3


def test_message_over_the_limit_is_refused_before_its_body(lab, dial):
    wire = dial(lab.node({"max_message_size": 5000})).open(channels=2)
    wire.call(spec.Queue.Declare(queue="k"))
    wire.send(PUBLISH, header(5001))
    wire.expect_close(PRECONDITION_FAILED, "message size 5001 is larger than configured max size 5000", channel=1)
    wire.send(frame(BODY, 1, bytes(5001)), message("k", bytes(5000), channel=2))
    assert wire.get("k", 2)[1] == bytes(5000)


def start_publishes(wire, channels, size, sent):
    for channel in range(1, channels + 1):
        wire.send(method(spec.Basic.Publish(), channel), header(size, channel=channel),
                  *(frame(BODY, channel, bytes(min(sent - at, 100_000))) for at in range(0, sent, 100_000)))


def test_announced_size_allocates_nothing(node, dial):
    def mapped_bytes():
        with open(f"/proc/{node.process.pid}/statm") as statm:
            return int(statm.read().split()[0]) * 4096

    wire = dial(node).open(channels=101, channel_max=101)
    before = mapped_bytes()
    start_publishes(wire, 100, size=128 << 20, sent=1)
    wire.call(spec.Basic.Qos(), 101)
    assert mapped_bytes() - before < 1 << 30


def test_unfinished_bodies_are_bounded(lab, dial):
    wire = dial(lab.node({"max_message_size": 1 << 20})).open(channels=80, channel_max=80, frame_max=131072)
    start_publishes(wire, 80, size=1 << 20, sent=1_000_000)
    wire.expect_close(RESOURCE_ERROR, "unfinished messages")
