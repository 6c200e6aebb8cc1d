"""The order of messages when a single active consumer hands over."""

from pika import spec
from support.wire import message, method


def numbered(count):
    return b"".join(message("q", b"%04000d" % number) for number in range(count))


def take(wire, count):
    return [int(wire.content()[1]) for _ in range(count) if wire.expect(spec.Basic.Deliver)]


def test_heir_does_not_overtake_what_was_on_its_way_to_another_node(lab, dial):
    home, edge = lab.cluster(2)
    active, heir, source = (dial(node).open() for node in (edge, home, home))
    source.call(spec.Queue.Declare(queue="q", arguments={"x-single-active-consumer": True}))
    for wire in (active, heir):
        wire.call(spec.Basic.Consume(queue="q", consumer_tag="tag", no_ack=True))
    for _ in range(100):  # Widens the window, until it takes the edge several passes to read.
        source.send(numbered(10))
        take(active, 10)

    edge.pause()
    active.send(method(spec.Basic.Cancel("tag")))
    source.send(numbered(1000))
    source.call(spec.Queue.Declare(queue="q", passive=True))
    edge.resume()

    seen = []
    while isinstance(active.next_method(), spec.Basic.Deliver):
        seen.append(int(active.content()[1]))
    assert seen + take(heir, 1000 - len(seen)) == list(range(1000))
