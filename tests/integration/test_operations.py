"""An operator moves queues and takes nodes out of service, while clients carry on."""

import contextlib
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from support.client import QUORUM, bodies, declare, depth, drain, fill, numbered, publish
from support.mirrors import copies, expect_copies, mirror_everything, on_nodes, queue_row, wait_for_copies
from support.nodes import BUILD, DIES_WITH_US, ROOT, run
from support.waiting import PATIENCE_S, eventually

MANUAL = {"ha-mode": "all", "ha-sync-mode": "manual"}


@contextlib.contextmanager
def traffic(node, queue):
    """A publisher and a consumer on `node`, who must notice nothing of what the block does."""
    command = [*DIES_WITH_US, BUILD / "warren-perf", "--uri", node.url(), "--queue", queue, "--predeclared", "--json",
               *f"--rate 500 --confirm 50 --qos 50 --flag persistent --time {4 * PATIENCE_S} --interval 1000".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as perf:
        try:
            assert perf.stderr.readline().startswith("Connected")
            yield
            perf.send_signal(signal.SIGINT)
            summary = json.loads(perf.communicate(timeout=PATIENCE_S)[0])
        finally:
            perf.kill()
    assert (summary["error"], summary["received"] > 0) == (None, True)
    assert [summary[fault] for fault in ("lost", "duplicated", "out_of_order", "nacked")] == [0, 0, 0, 0]


def backlog(channel, name, arguments=None):
    fill(channel, declare(channel, arguments, name), numbered(100))


def masters(node):
    return {row["name"]: row["pid"] for row in node.ctl_json("list_queues", "name", "pid")}


def to_sync(node, queue):
    rows = node.ctl_json("list_queues", "name", "messages_to_sync")
    return {row["name"]: row["messages_to_sync"] for row in rows}[queue]


def test_a_leaving_node_takes_no_message_and_no_safe_copy_with_it(trio, connect):
    leaver, second, third = trio
    leaver.set_policy("two", "^two", {"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "manual"})
    leaver.set_policy("tied", "^tied", on_nodes(leaver))
    ch, wanted = connect(leaver), {"lone": 1, "tied": 1, "two": 2, "quorum": 2, "two-slave": 2}
    leaver.set_policy("for-now", "^two-slave", on_nodes(second, leaver), "--priority", "1")
    for name in wanted:
        backlog(connect(second) if name == "two-slave" else ch, name, QUORUM if name == "quorum" else None)
    leaver.ctl("clear_policy", "for-now")
    declare(ch, durable=False, exclusive=True)
    with traffic(third, declare(ch, name="busy")):
        leaver.ctl("leave_cluster")
        assert {name: len(copies(second, name)) for name in wanted} == wanted
    ch = connect(third)
    assert [bodies(drain(ch, name)) for name in wanted] == [numbered(100)] * len(wanted)
    assert masters(leaver) == {}
    assert "nothing was done" in leaver.try_ctl("leave_cluster").stderr


def test_a_node_stays_if_a_queue_has_nowhere_to_go(trio, connect):
    leaver, absent, other = trio
    mirror_everything(leaver, on_nodes(leaver, absent))
    absent.stop()
    backlog(connect(leaver), "q")
    assert re.search("'q' in vhost '/' with 100 messages.*--force", leaver.refusal("leave_cluster"))
    leaver.wait_ready()
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(leaver.refusal, "leave_cluster")
        eventually(leaver.greets, False)
        leaver.ctl("revive")
        assert "interrupted" in attempt.result()
    absent.start()
    leaver.ctl("leave_cluster")
    assert bodies(drain(connect(other), "q")) == numbered(100)


def test_a_drained_node_is_given_no_master(trio, connect):
    first, drained, third = trio
    first.set_policy("ha", "^ha", {"ha-mode": "all"})
    first.set_policy("spread", "^spread", {"queue-master-locator": "min-masters"})
    declare(connect(drained), name="lone")
    with traffic(third, declare(connect(drained), name="ha-busy")):
        assert re.search("1 queue .'lone'.*move_queue", drained.try_ctl("drain").stderr)
        assert masters(third)["ha-busy"] == first.name
    ch = connect(first)
    for n in range(4):
        declare(ch, name=f"spread-{n}")
    assert "revive" in first.refusal("move_queue", "ha-busy", drained.name)
    first.ctl("rebalance", "--copy")
    assert drained.name not in masters(third).values()

    first.ctl("move_queue", "ha-busy", third.name)
    first.ctl("move_queue", "ha-busy", first.name)
    expect_copies("ha-busy", first, drained, third)
    first.kill()
    expect_copies("ha-busy", third, drained)
    drained.ctl("revive")
    declare(connect(third), name="spread-last")
    assert masters(third)["spread-last"] == drained.name


def test_queues_move_and_spread_from_any_node(trio, connect):
    first, second, third = trio
    first.set_policy("ha", "^ha", {"ha-mode": "all"})
    first.set_policy("tied", "^tied", on_nodes(first))
    ch, names = connect(first), ["lone", "tied", *(f"ha-{n}" for n in range(6))]
    for name in names:
        backlog(ch, name)
    with traffic(first, declare(ch, name="busy")):
        for target in (second, second, first):
            second.ctl("move_queue", "busy", target.name)
            assert masters(third)["busy"] == target.name
        assert [row["masters"] for row in third.ctl_json("rebalance")] == [2, 2, 2]
        placed = masters(first)
        assert sorted(placed[name] for name in names) == [first.name] * 4 + [second.name] * 2 + [third.name] * 2
        second.ctl("rebalance", "--copy", "--queue-pattern", "^(lone|tied|busy)")
    assert len({pid for name, pid in masters(first).items() if not name.startswith("ha")}) == 3
    eventually(lambda: queue_row(first, "lone")["slave_pids"], [])
    assert "ha-params" in first.refusal("move_queue", "tied", second.name)
    assert "exclusive" in first.refusal("move_queue", declare(ch, durable=False, exclusive=True), second.name)
    assert [bodies(drain(ch, name)) for name in names] == [numbered(100)] * len(names)


def test_manual_slaves_fetch_when_told_to(trio, connect):
    master, second, third = trio
    ch = connect(master)
    backlog(ch, "q")
    assert "no slave" in second.refusal("sync_queue", "q")
    mirror_everything(master, MANUAL)
    eventually(lambda: to_sync(third, "q"), {second.name: 100, third.name: 100})
    ch.basic_get("q", auto_ack=True)
    assert (to_sync(second, "q"), copies(master, "q")) == ({second.name: 99, third.name: 99}, [master.name])
    third.ctl("cancel_sync_queue", "q")
    second.ctl("sync_queue", "q")
    assert (to_sync(second, "q"), len(copies(third, "q"))) == ({}, 3)
    master.kill()
    assert bodies(drain(connect(third), "q")) == numbered(99, start=1)


def half_mirrored(nodes, channel, **keys):
    """A queue whose slaves hold only the message "new"."""
    backlog(channel, "q")
    mirror_everything(nodes[0], MANUAL | keys)
    eventually(lambda: to_sync(nodes[0], "q"), {node.name: 100 for node in nodes[1:]})
    publish(channel, "q", "new")
    eventually(lambda: to_sync(nodes[0], "q"), {node.name: 100 for node in nodes[1:]})


def test_an_unsynchronised_slave_takes_over_only_by_force(trio, connect):
    master, second, third = trio
    half_mirrored(trio, connect(master))
    assert "has a master" in second.refusal("promote_slave", "--force", "q")
    master.stop()
    ch = connect(second)
    with pytest.raises(pika.exceptions.NackError):
        publish(ch, "q", "refused")
    assert re.search(f"lost.*Start {master.name}.*--force", second.refusal("promote_slave", "q"))
    second.ctl("promote_slave", "--force", "q", third.name)
    master.start()
    assert masters(master) == {"q": third.name}
    assert bodies(drain(ch, "q")) == ["new"]


@pytest.mark.parametrize("key, fault", [("ha-promote-on-failure", "kill"), ("ha-promote-on-shutdown", "stop")])
def test_a_policy_may_prefer_availability(trio, connect, key, fault):
    half_mirrored(trio, connect(trio[0]), **{key: "always"})
    trio[0].ctl("drain")  # The node stays up, so nothing need be given up yet.
    assert depth(connect(trio[1]), "q") == 101
    getattr(trio[0], fault)()
    assert bodies(drain(connect(trio[1]), "q")) == ["new"]


def test_asynchronous_replication_confirms_without_the_slaves(lab, connect):
    master, slave, _ = nodes = lab.cluster(3, {"cluster_silence_timeout": 60000})
    mirror_everything(master, {"ha-mode": "all", "confirm-replication": "async", "confirm-flush": "async"})
    ch = connect(master)
    wait_for_copies(nodes, declare(ch, name="q"), 3)
    slave.pause()
    publish(ch, "q", "early")
    assert slave.name in copies(master, "q")
    slave.resume()
    master.stop()
    assert bodies(drain(connect(slave), "q")) == ["early"]


def test_forgetting_refuses_only_the_last_safe_copy(lab, connect):
    survivor, master, slave = lab.cluster(3)
    mirror_everything(master, on_nodes(master, slave))
    expect_copies(declare(connect(master), name="q"), master, slave)
    for node in (master, slave):
        node.pause()
    for node in (master, slave):
        node.kill()
    survivor.ctl("force_boot")
    survivor.ctl("forget_cluster_node", master.name)
    assert re.search("'q'.*--force", survivor.refusal("forget_cluster_node", slave.name))


def test_a_master_that_lost_its_store_does_not_pass_for_a_good_copy(lab, connect):
    master, slave = lab.cluster(2)
    mirror_everything(master)
    backlog(connect(master), "q")
    for node in (master, slave):
        node.kill()
    store, elsewhere = master.data_dir / "messages", master.dir / "elsewhere"
    store.rename(elsewhere)
    store.mkdir()
    slave.start(wait=False)
    master.start(wait=False)
    assert (master.wait_exit(), "is missing" in master.log()) == (1, True)
    store.rmdir()
    store.symlink_to(elsewhere)
    master.start()
    slave.wait_ready()
    assert bodies(drain(connect(slave), "q")) == numbered(100)
    master.ctl("leave_cluster")
    assert store.is_symlink()


def test_a_long_list_is_complete_and_in_order(node):
    names = [f"q-{n}" for n in range(1500)]
    node.ctl("add_vhost", "other")
    queues = [{"vhost": vhost, "name": name, "durable": True} for name in names for vhost in ("/", "other")]
    node.ctl("import_definitions", "-", input=json.dumps({"queues": queues}))
    assert node.ctl_json("list_queues") == [{"name": name, "messages": 0} for name in sorted(names)]


def test_bench_operations_prints_figures(lab):
    done = run(ROOT / "scripts/bench-operations", "catch-up", "--scale", 0.001, "--dir", lab.dir)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "longest wait for a confirm" in done.stdout
