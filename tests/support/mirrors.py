"""Where a queue's copies are."""

from support.client import MIRROR_ALL, declare
from support.waiting import eventually, wait_until


def queue_row(node, queue):
    rows = node.ctl_json("list_queues", "name", "pid", "slave_pids", "synchronised_slave_pids")
    [row] = [row for row in rows if row["name"] == queue]
    return row


def copies(node, queue):
    """The names of the master and of the synchronised slaves, oldest first, as `node` knows them."""
    row = queue_row(node, queue)
    return [row["pid"], *(row["synchronised_slave_pids"] or [])]


def expect_copies(queue, *nodes):
    """Waits until the first node is the master and the others are the synchronised slaves, in this order."""
    eventually(lambda: copies(nodes[0], queue), [node.name for node in nodes])


def wait_for_copies(nodes, queue, count):
    """Waits for `count` synchronised copies on `nodes`. Returns their nodes: the master, then the oldest slave."""
    by_name = {node.name: node for node in nodes}

    def placed():
        names = copies(nodes[0], queue)
        return len(names) == count and set(names) <= set(by_name) and [by_name[name] for name in names]

    return wait_until(placed, f"{count} copies of {queue}")


def on_nodes(*nodes):
    return {"ha-mode": "nodes", "ha-params": [node.name for node in nodes]}


def mirror_everything(node, definition=MIRROR_ALL):
    node.set_policy("ha", ".*", definition)


class Mirrored:
    """A new queue on all of three nodes: `master`, `oldest` and `youngest`."""

    def __init__(self, nodes, channel, arguments=None, **options):
        self.name = declare(channel, arguments, **options)
        self.master, self.oldest, self.youngest = wait_for_copies(nodes, self.name, 3)
