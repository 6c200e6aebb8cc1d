"""pika, in the few shapes that the tests need. Message bodies are text."""

import contextlib
import dataclasses
import uuid

import pika
import pytest

from support.waiting import QUIET_S, wait_until

TRANSIENT, PERSISTENT = 1, 2
NO_ROUTE, NO_CONSUMERS = 312, 313
ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, PRECONDITION_FAILED = 403, 404, 405, 406
NOT_ALLOWED, NOT_IMPLEMENTED = 530, 540
QUORUM = {"x-queue-type": "quorum"}
MIRROR_ALL = {"ha-mode": "all", "ha-sync-mode": "automatic"}


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def numbered(count, start=0):
    return [str(n) for n in range(start, start + count)]


class Connections:
    """Opens connections, and closes those that are left."""

    def __init__(self):
        self._opened = []

    def __call__(self, broker, vhost="/", user=None, password=None, confirm=True, **parameters):
        """A channel on a new connection. `parameters` are pika's, such as heartbeat or frame_max."""
        settings = pika.URLParameters(broker.url(vhost, user, password))
        for name, value in ({"heartbeat": 0} | parameters).items():
            setattr(settings, name, value)
        self._opened.append(pika.BlockingConnection(settings))
        return open_channel(self._opened[-1], confirm)

    def close(self):
        for connection in self._opened:
            drop(connection)


def drop(connection):
    """Closes the socket without a goodbye, as when a client dies."""
    transport = connection._impl._transport
    if transport and transport._sock:
        transport._sock.close()


def open_channel(connection, confirm=True):
    channel = connection.channel()
    if confirm:
        channel.confirm_delivery()
    return channel


@dataclasses.dataclass
class Message:
    method: object
    properties: pika.BasicProperties
    raw: bytes

    body = property(lambda self: self.raw.decode())
    tag = property(lambda self: self.method.delivery_tag)
    redelivered = property(lambda self: self.method.redelivered)
    headers = property(lambda self: self.properties.headers or {})


def bodies(messages):
    return [message.body for message in messages]


def declare(channel, arguments=None, name=None, durable=True, **flags):
    """Declares a queue, by default with a new name, and returns the name."""
    name = unique("q") if name is None else name
    return channel.queue_declare(name, durable=durable, arguments=arguments, **flags).method.queue


def declare_exchange(channel, kind="direct", arguments=None, durable=True, **flags):
    name = unique("x")
    channel.exchange_declare(name, kind, durable=durable, arguments=arguments, **flags)
    return name


def publish(channel, key, *payloads, exchange="", mandatory=False, delivery_mode=PERSISTENT, **properties):
    for payload in payloads:
        channel.basic_publish(exchange, key, payload, pika.BasicProperties(delivery_mode=delivery_mode, **properties),
                              mandatory)


def try_get(channel, queue, auto_ack=False):
    method, properties, body = channel.basic_get(queue, auto_ack)
    return Message(method, properties, body) if method else None


def get(channel, queue, auto_ack=False):
    """Waits for the queue's next message."""
    return wait_until(lambda: try_get(channel, queue, auto_ack), f"a message in {queue}")


def drain(channel, queue):
    """Takes every message that is ready now."""
    messages = []
    while message := try_get(channel, queue, auto_ack=True):
        messages.append(message)
    return messages


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def consumer_count(channel, queue):
    return channel.queue_declare(queue, passive=True).method.consumer_count


def exists(channel, queue):
    spare = channel.connection.channel()
    try:
        spare.queue_declare(queue, passive=True)
    except pika.exceptions.ChannelClosedByBroker as closed:
        return closed.reply_code != NOT_FOUND
    spare.close()
    return True


@contextlib.contextmanager
def refused(channel, code, text=""):
    """Yields a spare channel, which the block must make the broker close with this code and text."""
    spare = channel.connection.channel()
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as closed:
        yield spare
        spare.basic_qos()  # Publishes and acks have no reply of their own.
    assert closed.value.reply_code == code, closed.value
    assert text in closed.value.reply_text


@contextlib.contextmanager
def disconnected(code, text=""):
    """The block must make the broker close the connection with this code and text."""
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as closed:
        yield
    assert closed.value.reply_code == code, closed.value
    assert text in closed.value.reply_text


def pump_until(channel, condition, what):
    """Waits for a condition that pika's callbacks bring about."""
    return wait_until(condition, what, channel.connection.process_data_events)


class Consumer:
    """Collects a queue's deliveries. `options` are those of basic_consume."""

    def __init__(self, channel, queue, prefetch=None, **options):
        self.channel, self.pending, self.cancelled = channel, [], False
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        self.tag = channel.basic_consume(queue, lambda _, *delivery: self.pending.append(Message(*delivery)), **options)
        channel.add_on_cancel_callback(self._on_cancel)

    def _on_cancel(self, frame):
        self.cancelled |= frame.method.consumer_tag == self.tag

    def take(self, count):
        """Waits for the next `count` deliveries."""
        pump_until(self.channel, lambda: len(self.pending) >= count, f"{count} deliveries")
        taken, self.pending = self.pending[:count], self.pending[count:]
        return taken

    def take_only(self, count):
        """As take(), and checks that no more follow."""
        taken = self.take(count)
        self.channel.connection.sleep(QUIET_S)
        assert bodies(self.pending) == []
        return taken

    def wait_cancelled(self):
        pump_until(self.channel, lambda: self.cancelled, "basic.cancel")

    def cancel(self):
        self.channel.basic_cancel(self.tag)


class Pipeline:
    """A further channel that publishes without waiting for each confirm, which pika's blocking one cannot do."""

    def __init__(self, channel):
        self.channel = open_channel(channel.connection, confirm=False)
        self.unconfirmed, self.acked, self.nacked, self.returned = {}, [], [], []
        self._sent, selected = 0, []
        self.channel._impl.confirm_delivery(self._on_confirm, selected.append)
        self.channel._impl.add_on_return_callback(lambda _, *message: self.returned.append(Message(*message)))
        self.pump_until(lambda: selected, "confirm.select-ok")

    def _on_confirm(self, frame):
        last = frame.method.delivery_tag
        outcomes = self.acked if isinstance(frame.method, pika.spec.Basic.Ack) else self.nacked
        for tag in [tag for tag in self.unconfirmed if tag <= last] if frame.method.multiple else [last]:
            outcomes.append(self.unconfirmed.pop(tag))

    def publish(self, key, *payloads, exchange="", mandatory=False, immediate=False, delivery_mode=PERSISTENT,
                **properties):
        method = pika.spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=mandatory, immediate=immediate)
        header = pika.BasicProperties(delivery_mode=delivery_mode, **properties)
        for payload in payloads:
            self._sent += 1
            self.unconfirmed[self._sent] = payload
            self.channel._impl._send_method(method, (header, payload.encode()))
        self.channel.connection.process_data_events()

    def pump_until(self, condition, what):
        wait_until(condition, what, self.channel.connection.sleep)

    def settle(self):
        """Waits until every publish is acked or nacked."""
        self.pump_until(lambda: not self.unconfirmed, "confirms")


def fill(channel, queue, payloads, **options):
    """Publishes many messages quickly. All must be confirmed."""
    pipeline = Pipeline(channel)
    pipeline.publish(queue, *payloads, **options)
    pipeline.settle()
    assert pipeline.nacked == []


def dead_letter_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def deaths(message):
    """The x-death header as (queue, reason, count), newest first."""
    return [(death["queue"], death["reason"], death["count"]) for death in message.headers["x-death"]]
