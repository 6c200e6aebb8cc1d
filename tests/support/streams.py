"""Declaring and reading streams."""

from support.client import Consumer, pump_until
from support.waiting import QUIET_S

STREAM = {"x-queue-type": "stream"}


def offsets(messages):
    return [message.headers["x-stream-offset"] for message in messages]


class Reader(Consumer):
    """A stream's consumer, on a channel of its own. It acks only in read()."""

    def __init__(self, channel, stream, start=None, group=None, prefetch=100, arguments=()):
        given = {"x-stream-offset": start, "x-consumer-group": group}
        arguments = dict(arguments) | {name: value for name, value in given.items() if value is not None}
        super().__init__(channel.connection.channel(), stream, prefetch, arguments=arguments)

    def ack(self, *messages):
        for message in messages:
            self.channel.basic_ack(message.tag)

    def read(self, count):
        """Takes and acks the next `count` deliveries."""
        taken = []
        while len(taken) < count:
            pump_until(self.channel, lambda: self.pending, f"delivery {len(taken) + 1} of {count}")
            taken += self.take(min(len(self.pending), count - len(taken)))
            self.channel.basic_ack(taken[-1].tag, multiple=True)
        return taken

    def read_only(self, count):
        """As read(), and checks that no more follow."""
        taken = self.read(count)
        self.channel.connection.sleep(QUIET_S)
        assert offsets(self.pending) == []
        return taken

    def close(self):
        self.channel.close()


def first_offset(channel, stream):
    reader = Reader(channel, stream, "first", prefetch=1)
    [offset] = offsets(reader.take(1))
    reader.close()
    return offset


def groups(node, *options):
    """Each group's row, by name."""
    return {row["name"]: row for row in node.ctl_json("list_consumer_groups", *options)}
