"""What earlier releases stored opens whole.

To add an archive: WARREN_BUILD=OLD_BUILD PYTHONPATH=tests python3 tests/integration/test_upgrade.py VERSION"""

import contextlib
import sys
import tarfile
from pathlib import Path

import pytest
from support.client import QUORUM, Connections, Consumer, bodies, declare, drain, fill, get, numbered, publish
from support.nodes import Lab
from support.streams import STREAM, Reader, offsets

STORED = Path(__file__).parent / "stored"
LONG = 9000  # With the small cache, most of its pages are stored as indexes.


def write(node, connect):
    """Leaves a checkpoint from a clean stop, and after it frames that only a replay finds."""
    node.add_vhost("shop")
    node.ctl("add_user", "clerk", "secret")
    node.ctl("set_permissions", "-p", "shop", "clerk", ".*", ".*", ".*")
    node.set_policy("short", "^bound$", {"max-length": 2}, "-p", "shop")
    ch = connect(node, "shop")
    ch.exchange_declare("news", "topic", durable=True)
    ch.queue_bind(declare(ch, name="bound"), "news", "a.#")
    fill(ch, declare(ch, name="long"), numbered(LONG))
    node.restart()
    ch = connect(node, "shop")
    ch.basic_ack(get(ch, "long").tag)
    for priority in 1, 5, 3:
        publish(ch, declare(ch, {"x-max-priority": 5}, "ranked"), str(priority), priority=priority, headers={"k": "v"})
    publish(ch, declare(ch, QUORUM, "quorum"), "a", "b")
    node.kill()


@pytest.mark.parametrize("archive", sorted(STORED.iterdir()), ids=lambda archive: archive.name)
def test_data_of_an_earlier_release_opens_whole(lab, connect, archive):
    node = lab.node(start=False)
    with tarfile.open(archive) as files:
        files.extractall(node.data_dir)
    node.start()
    ch = connect(node, "shop", "clerk", "secret")
    publish(ch, "a.b", "1", "2", "3", exchange="news")
    publish(ch, declare(ch, STREAM, "stream"), "new")
    node.kill()
    node.start()
    ch = connect(node, "shop", "clerk", "secret")
    assert bodies(drain(ch, "bound")) == ["2", "3"]
    assert [(m.body, m.headers) for m in drain(ch, "ranked")] == [(body, {"k": "v"}) for body in "531"]
    assert bodies(drain(ch, declare(ch, QUORUM, "quorum"))) == ["a", "b"]
    assert bodies(Consumer(ch, "long", auto_ack=True).take_only(LONG - 1)) == numbered(LONG - 1, 1)
    assert offsets(Reader(ch, "stream", "first").read(1)) == [0]


if __name__ == "__main__":
    with contextlib.closing(Lab()) as scratch, contextlib.closing(Connections()) as connections:
        old = scratch.node({"store.cache_size": "1MiB"})
        write(old, connections)
        with tarfile.open(STORED / f"{sys.argv[1]}.tar.xz", "w:xz") as written:
            written.add(old.data_dir, ".")
