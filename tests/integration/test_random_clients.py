"""Clients that pipeline random methods at a few shared names, and often vanish. Nothing may hang, crash or leak."""

import random
import threading

from pika import spec
from support.client import unique
from support.wire import METHOD, Wires, message, method

QUEUES, EXCHANGES, CHANNELS = "abc", ("amq.fanout", "e"), (1, 2, 3)
ARGUMENTS = {
    "a": {"x-max-length": 5, "x-dead-letter-exchange": "amq.fanout", "x-single-active-consumer": True},
    "b": {"x-message-ttl": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "c", "x-max-priority": 2},
    "c": {"x-max-length": 20, "x-overflow": "reject-publish", "x-delivery-limit": 1, "x-consumer-timeout": 5},
}
REPLY_TO = "amq.rabbitmq.reply-to"
VISITS = 8


def declaration(queue):
    return spec.Queue.Declare(queue=queue, durable=True, auto_delete=queue == "b", arguments=ARGUMENTS[queue])


def random_frames(dice, channel):
    queue, exchange, tag = dice.choice(QUEUES), dice.choice(EXCHANGES), f"{dice.random()}"

    def flip():
        return dice.random() < 0.5

    if flip():
        return message(queue, b"x" * dice.choice((0, 9, 9, 20000)), dice.choice((b"\0\0", b"\x10\0\2")), channel,
                       exchange=dice.choice(("", "", "amq.fanout")), mandatory=flip(), immediate=flip() and flip())
    return b"".join(method(step, channel) for step in dice.choice([
        [declaration(queue), spec.Queue.Bind(queue=queue, exchange="amq.fanout", routing_key="")],
        [declaration(queue), spec.Basic.Consume(queue=queue, consumer_tag=tag, no_ack=flip())],
        [declaration(queue), spec.Basic.Consume(queue=queue, consumer_tag=tag), spec.Basic.Cancel(tag)],
        [declaration(queue), spec.Basic.Get(queue=queue, no_ack=flip())],
        [declaration(queue), spec.Queue.Purge(queue=queue)],
        [spec.Queue.Delete(queue=queue, if_empty=flip() and flip())],
        [spec.Queue.Declare(queue=unique("own"), exclusive=True), spec.Basic.Consume(queue="", consumer_tag=tag),
         spec.Queue.Bind(queue="", exchange="amq.fanout", routing_key="")],
        [spec.Exchange.Declare(exchange="e", type="topic", auto_delete=True),
         spec.Exchange.Bind(destination=exchange, source="e", routing_key="#")],
        [spec.Exchange.Delete(exchange="e")],
        [spec.Basic.Consume(queue=REPLY_TO, consumer_tag=tag, no_ack=True), spec.Basic.Cancel(tag)],
        [spec.Basic.Ack(0, multiple=True)],
        [spec.Basic.Nack(0, multiple=True, requeue=flip())],
        [spec.Basic.Recover(requeue=True)],
        [spec.Basic.Qos(prefetch_count=dice.randrange(3), global_qos=flip())],
        [spec.Channel.Flow(flip())],
        [spec.Tx.Select(), spec.Tx.Commit() if flip() else spec.Tx.Rollback()] if channel == 1 else
        [spec.Confirm.Select()],
    ]))


def await_method(wire, kinds):
    """Skips to the next method of these kinds, and returns its channel. A connection error fails the test."""
    while True:
        kind, channel, payload = wire.read_frame()
        index = int.from_bytes(payload[:4], "big") if kind == METHOD else 0
        assert index != spec.Connection.Close.INDEX, payload
        if index in [wanted.INDEX for wanted in kinds]:
            return channel


def visit(wire, dice):
    wire.send(*(random_frames(dice, dice.choice(CHANNELS)) for _ in range(40)))
    for channel in CHANNELS[:dice.randrange(3)]:  # Whether it failed meanwhile or not, a channel answers a close.
        wire.send(method(spec.Channel.Close(200, "", 0, 0), channel))
        while await_method(wire, [spec.Channel.CloseOk]) != channel:
            pass
    if dice.random() < 0.5:
        wire.send(method(spec.Connection.Close(200, "", 0, 0), 0))
        await_method(wire, [spec.Connection.CloseOk])


def test_random_clients_are_all_answered(site):
    faults = []

    def client(seed):
        dice = random.Random(seed)
        try:
            for _ in range(VISITS):
                with Wires() as dial:
                    visit(dial(dice.choice((site.node, site.home)), site.vhost).open(channels=len(CHANNELS)), dice)
        except (AssertionError, OSError) as fault:
            faults.append((seed, fault))

    clients = [threading.Thread(target=client, args=(seed,)) for seed in range(4)]
    for thread in clients:
        thread.start()
    for thread in clients:
        thread.join()
    assert not faults
