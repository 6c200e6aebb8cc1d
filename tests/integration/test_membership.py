"""Nodes join, leave, fail and come back, as an operator sees it."""

import shutil

import pika
import pytest

from support.client import bodies, declare, declare_exchange, drain, publish
from support.nodes import start_all
from support.waiting import eventually, wait_until

QUICK = {"cluster_silence_timeout": 500}


def names(*nodes):
    return sorted(node.name for node in nodes)


def listed(node, field):
    return sorted(node.ctl_json("cluster_status")[field])


def expect_running(*nodes):
    for node in nodes:
        eventually(lambda node=node: listed(node, "running_nodes"), names(*nodes))


def exchanges(node):
    return {row["name"] for row in node.ctl_json("list_exchanges", "name")}


def queues(node):
    return {row["name"] for row in node.ctl_json("list_queues", "name")}


def reset(node):
    for verb in ("stop_app", "reset", "start_app"):
        node.ctl(verb)
    node.wait_ready()


def test_nodes_started_together_from_one_list_form_one_cluster(lab, connect):
    nodes = [lab.node(start=False) for _ in range(5)]
    members = {f"cluster_formation.classic_config.nodes.{n}": node.address for n, node in enumerate(nodes, 1)}
    for node in nodes:
        node.settings |= members
    nodes[4].flags.append("--ram")
    start_all(nodes[::-1])
    expect_running(*nodes)
    assert listed(nodes[0], "ram_nodes") == names(nodes[4])
    exchange = declare_exchange(connect(nodes[4]))
    assert all(exchange in exchanges(node) for node in nodes)
    assert not (nodes[4].data_dir / "tables.db").exists()


def test_a_blank_node_takes_no_clients_until_its_seed_admits_it(lab):
    seed = lab.node(start=False)
    node = lab.node(flags=["--join", seed.address], start=False)
    node.start(wait=False)
    wait_until(lambda: "cannot reach" in node.log(), "the node to say what it waits for")
    assert not node.greets()
    seed.start()
    node.wait_ready()
    expect_running(seed, node)


def test_a_join_that_fails_says_why_and_keeps_the_nodes_data(lab, connect):
    seed, node, foreign = lab.node(), lab.node(), lab.node(start=False)
    assert "cannot reach" in node.refusal("join_cluster", foreign.address)
    foreign.cookie_file = foreign.dir / "another-cookie"
    foreign.start()
    assert "wrong cookie" in node.refusal("join_cluster", foreign.address)
    assert "own address" in node.refusal("join_cluster", node.address)

    queue = declare(connect(node))
    publish(connect(node), queue, "kept")
    assert "reset" in node.refusal("join_cluster", seed.address)
    assert bodies(drain(connect(node), queue)) == ["kept"]


def test_messages_from_before_a_reset_do_not_appear_in_the_new_clusters_queues(lab, connect):
    seed, node = lab.node(), lab.node()
    for each in (seed, node):  # The same steps, so that the two queues get the same identity.
        declare(connect(each), name="q")
        publish(connect(each), "q", each.name)
    reset(node)
    node.join(seed)
    seed.set_policy("all", "", {"ha-mode": "all"})
    column = "synchronised_slave_pids"
    eventually(lambda: seed.ctl_json("list_queues", column), [{column: [node.name]}])
    seed.stop()
    assert bodies(drain(connect(node), "q")) == [seed.name]


def test_a_node_leaves_as_a_blank_broker_and_can_join_again(trio, connect):
    exchange = declare_exchange(connect(trio[0]))
    trio[0].ctl("leave_cluster")
    expect_running(trio[0])
    expect_running(*trio[1:])
    assert listed(trio[1], "disk_nodes") == names(*trio[1:])
    assert exchange not in exchanges(trio[0])
    declare(connect(trio[1]))
    trio[0].join(trio[2], ram=True)
    assert exchange in exchanges(trio[0])


def test_the_last_disk_node_neither_leaves_nor_becomes_a_ram_node(lab, connect):
    disk, ram = lab.cluster(2, ram=[1])
    exchange = declare_exchange(connect(disk))
    assert "last disk node" in disk.refusal("change_cluster_node_type", "ram")
    assert "last disk node" in disk.refusal("leave_cluster")
    disk.wait_ready()
    ram.ctl("change_cluster_node_type", "disc")
    disk.ctl("change_cluster_node_type", "ram")
    for node in (disk, ram):
        node.kill()
    start_all([disk, ram])
    assert listed(disk, "ram_nodes") == names(disk)
    assert exchange in exchanges(disk)


def test_either_of_two_nodes_can_go_for_maintenance(lab, connect):
    nodes = lab.cluster(2)
    for resting, working in (nodes, nodes[::-1]):
        resting.stop()
        exchange = declare_exchange(connect(working), durable=False)
        resting.start()
        assert exchange in exchanges(resting)


@pytest.mark.parametrize("ram", [[], [2], [1, 2]])
def test_only_durable_things_outlive_a_crash_of_every_node(lab, connect, ram):
    nodes = lab.cluster(3, ram=ram)
    channel = connect(nodes[2])
    durable, transient = declare_exchange(channel), declare_exchange(channel, durable=False)
    for node in nodes:
        node.kill()
    start_all(nodes[::-1])
    for node in nodes:
        assert exchanges(node) & {durable, transient} == {durable}


def test_a_paused_node_loses_its_exclusive_queues_and_then_drops_their_owner(lab, connect):
    nodes = lab.cluster(3, QUICK)
    owner = connect(nodes[0])
    queue = declare(owner, durable=False, exclusive=True)
    nodes[0].pause()
    eventually(lambda: listed(nodes[1], "running_nodes"), names(*nodes[1:]))
    eventually(lambda: queue in queues(nodes[1]), False)
    nodes[0].resume()
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        wait_until(lambda: False, "the owner to be dropped", owner.connection.sleep)
    expect_running(*nodes)
    declare(connect(nodes[0]), name=queue)


def test_a_forgotten_node_serves_nobody_until_it_is_reset(trio):
    lost = trio[2]
    assert "running" in trio[0].refusal("forget_cluster_node", lost.name)
    lost.kill()
    trio[0].ctl("forget_cluster_node", lost.name)
    assert listed(trio[1], "disk_nodes") == names(*trio[:2])
    lost.start(wait=False)
    wait_until(lambda: "was removed" in lost.log(), "the node to learn of it")
    assert "was removed" in lost.ctl_json("status")["problem"]
    assert not lost.greets()
    reset(lost)
    lost.join(trio[0])
    expect_running(*trio)


def test_a_wiped_node_replaces_its_old_self_only_once_that_is_forgotten(trio, connect):
    exchange, wiped = declare_exchange(connect(trio[0])), trio[0]
    wiped.kill()
    shutil.rmtree(wiped.data_dir)
    wiped.start()
    wait_until(lambda: "another cluster" in trio[1].log(), "the others to notice")
    assert "forget_cluster_node" in wiped.refusal("join_cluster", trio[1].address)
    trio[1].ctl("forget_cluster_node", wiped.name)
    wiped.join(trio[1])
    assert exchange in exchanges(wiped)


def test_a_node_keeps_its_queues_at_a_new_address(lab, trio, connect):
    moved = trio[2]
    queue = declare(connect(moved))
    publish(connect(moved), queue, "kept")
    moved.stop()
    moved.cluster_port, moved.name = lab.port(), f"renamed@{moved.host}"
    moved.address = f"{moved.host}:{moved.cluster_port}"
    moved.start()
    expect_running(*trio)
    assert bodies(drain(connect(trio[0]), queue)) == ["kept"]


def test_the_last_survivor_goes_on_only_when_forced(trio, connect):
    survivor, *others = trio
    for node in others:
        node.kill()
    assert "--offline" in survivor.refusal("forget_cluster_node", others[0].name)
    survivor.ctl("forget_cluster_node", "--offline", others[0].name)
    exchange = declare_exchange(connect(survivor))
    others[1].start()
    expect_running(survivor, others[1])
    assert exchange in exchanges(others[1])


def test_force_boot_starts_a_node_whose_only_voter_is_gone(lab, connect):
    first, last = lab.cluster(2, QUICK)
    first.stop()
    missed = declare_exchange(connect(last))
    last.stop()
    first.start(wait=False)
    wait_until(lambda: "force_boot" in first.log(), "the node to name the way out")
    first.ctl("force_boot")
    first.wait_ready()
    later = declare_exchange(connect(first))
    last.start()
    expect_running(first, last)
    assert exchanges(last) & {missed, later} == {later}
