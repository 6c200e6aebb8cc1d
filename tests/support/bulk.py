"""Messages large enough that a few hundred of them outgrow a node's cache."""

from support.client import Consumer, fill, numbered

MB = 1_000_000
BATCH = 100


def padded(count, start=0, size=100_000):
    return [n.ljust(size) for n in numbered(count, start)]


def pour(channel, queue, count, **options):
    for start in range(0, count, BATCH):
        fill(channel, queue, padded(BATCH, start), **options)


def consume_in_order(channel, queue, count):
    consumer = Consumer(channel, queue, prefetch=BATCH)
    for start in range(0, count, BATCH):
        messages = consumer.take(BATCH)
        assert [int(message.body) for message in messages] == list(range(start, start + BATCH))
        channel.basic_ack(messages[-1].tag, multiple=True)
