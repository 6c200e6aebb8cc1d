"""warrenctl: its output, its exit codes, and the operations on queues, clients and members."""

import json
import re

from support.client import (
    MIRROR_ALL,
    Consumer,
    bodies,
    declare,
    declare_exchange,
    depth,
    disconnected,
    drain,
    exists,
    get,
    publish,
)
from support.nodes import BUILD, ROOT, run
from support.waiting import eventually


def members(node, kind="running_nodes"):
    return sorted(node.ctl_json("cluster_status")[kind])


def names(*nodes):
    return sorted(node.name for node in nodes)


def mirrored_queue(nodes, channel):
    nodes[0].set_policy("ha", "^ha$", MIRROR_ALL)
    declare(channel, name="ha")
    column = "synchronised_slave_pids"
    eventually(lambda: max(len(row[column]) for row in nodes[0].ctl_json("list_queues", column)), 2)
    return "ha"


def test_every_command_has_help_and_is_in_the_manual():
    commands = re.findall(r"^  ([a-z_]+) ", run(BUILD / "warrenctl", "help").stdout, re.MULTILINE)
    assert {"status", "list_queues", "import_definitions"} <= set(commands)
    manual = (ROOT / "docs/cli.md").read_text()
    for command in commands:
        assert run(BUILD / "warrenctl", command, "--help").stdout.startswith(f"Usage: warrenctl {command}")
        assert f"`{command}" in manual


def test_failures_have_rabbitmqctl_exit_codes(node):
    for command, status, words in [
        (["list_queue"], 64, "the nearest is 'list_queues'"),
        (["frobnicate"], 64, "there is no command 'frobnicate'\n"),
        (["await_online_nodes", "0"], 64, "from 1 to 32"),
        (["move_queue", "q", "rabbit@host"], 69, "which has n1@"),
        (["rebalance", "--queue-pattern", "*"], 64, "invalid regular expression"),
        (["list_queues", "colour"], 64, "no column 'colour'"),
        (["list_users", "extra"], 64, "too many arguments"),
        (["set_policy", "p", "x"], 64, "<definition> is missing"),
        (["set_policy", "p", "x", "{"], 64, "not valid JSON"),
        (["add_vhost", "v" * 256], 64, "255 bytes"),
        (["list_queues", "-p", "nowhere"], 65, "'nowhere' does not exist"),
        (["delete_user", "nobody"], 67, "'nobody' does not exist"),
        (["set_policy", "p", "(", '{"max-length": 1}'], 69, "regular expression"),
        (["set_permissions", "guest", "*", "", ""], 69, "regular expression"),
        (["clear_policy", "none"], 69, "does not exist"),
        (["purge_queue", "none"], 69, "no queue 'none'"),
        (["forget_cluster_node", "x@y"], 69, "not a member"),
        (["add_user", "guest", "guest"], 70, "already exists"),
    ]:
        assert words in node.refusal(*command, status=status), command


def test_a_wrong_cookie_and_an_absent_node_are_told_apart(lab, node):
    other = lab.dir / "other-cookie"
    other.touch(mode=0o600)
    other.write_text("another")
    assert "cookie" in node.refusal("status", "--cookie-file", other)
    node.stop()
    assert node.address in node.refusal("status")


def test_tables_are_tab_separated_and_names_stay_text(node, connect):
    channel = connect(node)
    publish(channel, declare(channel, {"x-max-length": 5}, name="b"), "1", "2")
    declare(channel, name="a\tb\x1b")
    table = "a\\tb\\x1b\t0\nb\t2\n"
    assert node.ctl("list_queues") == "Listing queues for vhost / ...\nname\tmessages\n" + table
    assert node.ctl("-q", "list_queues", "--no-table-headers") == table
    assert node.ctl("list_queues", "-s", "arguments,durable").splitlines()[1] == '[{"x-max-length",5}]\ttrue'
    assert node.ctl_json("list_queues", "name") == [{"name": "a\tb\x1b"}, {"name": "b"}]


def test_queues_are_counted_from_any_node_and_a_dead_one_holds_up_nothing(trio, connect):
    channel = connect(trio[0])
    publish(channel, declare(channel, name="lone"), "1", "2", "3")
    get(channel, "lone")
    publish(channel, mirrored_queue(trio, channel), "1")
    columns = ["name", "messages_ready", "messages_unacknowledged", "pid", "policy", "state"]

    def rows():
        return [list(row.values()) for row in trio[2].ctl_json("list_queues", *columns)]

    assert rows() == [["ha", 1, 0, trio[0].name, "ha", "running"], ["lone", 2, 1, trio[0].name, "", "running"]]
    heir = trio[2].ctl_json("list_queues", "slave_pids")[0]["slave_pids"][0]
    trio[0].kill()
    eventually(rows, [["ha", 1, 0, heir, "ha", "running"], ["lone", None, None, trio[0].name, "", "down"]])
    assert trio[1].ctl("-s", "list_queues", "--offline", "name") == "lone\n"


def test_purge_and_delete(node, connect):
    channel = connect(node)
    queue = declare(channel)
    publish(channel, queue, "1", "2")
    assert "not empty" in node.refusal("delete_queue", "--if-empty", queue)
    assert node.ctl_json("purge_queue", queue) == {"messages": 2}
    assert depth(channel, queue) == 0
    node.ctl("delete_queue", queue)
    assert not exists(channel, queue)


def test_clients_are_listed_and_closed_across_nodes(trio, connect):
    channel, bystander = connect(trio[1]), connect(trio[2])
    consumer = Consumer(channel, declare(channel, name="q"), prefetch=7)
    assert trio[0].ctl_json("list_consumers", "queue_name", "consumer_tag", "prefetch_count") == [
        {"queue_name": "q", "consumer_tag": consumer.tag, "prefetch_count": 7}]
    assert sorted(row["consumer_count"] for row in trio[0].ctl_json("list_channels")) == [0, 1]
    pids = {row["node"]: row["pid"] for row in trio[0].ctl_json("list_connections", "node", "pid")}
    trio[0].ctl("close_connection", pids[trio[1].name], "by order")
    with disconnected(320, "by order"):
        channel.connection.sleep(10)
    assert exists(bystander, "q")
    assert trio[0].ctl_json("close_all_connections", "enough") == {"closed": 1}
    assert "no connection" in trio[0].refusal("close_connection", pids[trio[1].name], "again")


def test_definitions_survive_export_and_import(lab, node, connect):
    node.add_vhost("v")
    node.ctl("set_vhost_limits", "-p", "v", '{"max-queues": 9}')
    node.ctl("set_topic_permissions", "-p", "v", "guest", "amq.topic", "a", "b")
    node.set_policy("p", "^q", {"max-length": 3}, "-p", "v", "--priority", "-2")
    node.set_policy("cap", "", {"max-length": 2}, "-p", "v", verb="set_operator_policy")
    channel = connect(node, "v")
    exchange = declare_exchange(channel, "headers")
    channel.queue_bind(declare(channel, {"x-message-ttl": 60000}, name="q"), exchange, "", {"k": 1})
    channel.queue_bind(declare(channel, exclusive=True, durable=False), "amq.fanout")
    channel.exchange_bind(exchange, "amq.fanout")
    path, copy = lab.dir / "definitions.json", lab.node()
    node.ctl("export_definitions", path)
    for _ in range(2):
        copy.ctl("import_definitions", path)

    def tidy(text):
        return {key: sorted(map(str, value)) for key, value in json.loads(text).items()}

    assert tidy(copy.ctl("export_definitions", "-")) == tidy(path.read_text())
    assert copy.ctl("-s", "list_bindings", "-p", "v", "source_name", "destination_kind").splitlines() == [
        "\tqueue", "amq.fanout\texchange", f"{exchange}\tqueue"]
    assert f"{exchange}\theaders" in copy.ctl("list_exchanges", "-p", "v")
    assert copy.ctl("-s", "list_policies", "-p", "v") == 'v\tp\t^q\tall\t{"max-length":3}\t-2\n'
    channel = connect(copy, "v")
    publish(channel, "", "1", "2", "3", exchange="amq.fanout", headers={"k": 1})
    assert bodies(drain(channel, "q")) == ["2", "3"]


def test_a_policy_that_names_a_stranger_is_warned_of(node):
    definition = {"ha-mode": "nodes", "ha-params": [node.name, "rabbit@old"]}
    exported = {"policies": [{"vhost": "/", "name": "p", "pattern": "", "definition": definition}]}
    for done in (node.try_ctl("set_policy", "p", "", json.dumps(definition)),
                 node.try_ctl("import_definitions", "-", input=json.dumps(exported))):
        assert (done.returncode, re.findall("names '(.*?)'", done.stderr)) == (0, ["rabbit@old"])


def test_health_checks_fail_with_a_reason(node, connect):
    critical = "check_if_node_is_mirror_sync_critical"
    declare(connect(node), name="ha")
    for command in (["wait", "--pid", "1"], ["check_running"], ["check_local_alarms"], [critical]):
        node.ctl(*command)
    assert "nothing was forced" in node.try_ctl("force_boot").stderr
    node.set_policy("ha", "^ha$", MIRROR_ALL)
    assert "'ha'" in node.refusal(critical)
    node.ctl("set_vm_memory_high_watermark", "0")
    assert "memory" in node.refusal("check_local_alarms")
    node.ctl("drain")
    assert "drained" in node.refusal("check_running")


def test_an_invalid_import_changes_nothing(node):
    definitions = {"vhosts": [{"name": "v"}], "bindings": [{"vhost": "v", "source": "amq.topic", "destination": "q"}]}
    done = node.try_ctl("import_definitions", "-", input=json.dumps(definitions))
    assert "item 1 of \"bindings\": queue 'q' does not exist" in done.stderr
    assert node.ctl_json("list_vhosts") == [{"name": "/"}]


def test_import_guesses_no_value(node):
    policy = {"name": "p", "definition": {"max-length": 1}}
    for section, item, words in [
        ("policies", policy, '"pattern" must be text'),
        ("policies", policy | {"pattern": "^q", "priority": "2"}, '"priority" must be a whole number'),
        ("policies", policy | {"pattern": "^q", "apply-to": ["queues"]}, '"apply-to" must be text'),
        ("parameters", {"component": "operator_policy", "name": "p", "value": policy}, '"pattern" must be text'),
        ("exchanges", {"name": "e", "type": "topic", "internal": "true"}, '"internal" must be true or false'),
        ("bindings", {"source": "amq.topic", "destination": "q", "destination_type": "e"}, "queue or exchange"),
    ]:
        assert words in node.try_ctl("import_definitions", "-", input=json.dumps({section: [item]})).stderr


def test_join_refuses_a_used_node_until_it_is_reset(lab, node, connect):
    joiner = lab.node()
    channel = connect(joiner)
    publish(channel, declare(channel, name="q"), "old")
    joiner.ctl("add_user", "ann", "guest")
    assert re.search("1 queue, 1 user.*reset", joiner.refusal("join_cluster", node.address))
    assert "stop_app" in joiner.refusal("reset")
    joiner.ctl("stop_app")
    assert "start_app" in joiner.refusal("list_queues", status=64)
    for command in (["reset"], ["join_cluster", "--ram", node.address], ["start_app"], ["join_cluster", node.address]):
        joiner.ctl(*command)
    assert (members(node), members(node, "ram_nodes")) == (names(node, joiner), names(joiner))
    assert drain(channel := connect(joiner), declare(channel, name="q")) == []
    joiner.ctl("change_cluster_node_type", "disc")
    assert members(node, "disk_nodes") == names(node, joiner)
    assert joiner.name in node.ctl("cluster_status")


def test_forgetting_a_node_says_what_it_would_lose(trio, connect):
    declare(connect(trio[2]), name="lone")
    assert "leave_cluster" in trio[0].refusal("forget_cluster_node", trio[2].name)
    trio[2].kill()
    assert re.search("'lone'.*--force", trio[0].refusal("forget_cluster_node", trio[2].name))
    trio[0].ctl("forget_cluster_node", "--force", trio[2].name)
    assert members(trio[1], "disk_nodes") == names(*trio[:2])
    eventually(lambda: trio[1].ctl_json("list_queues"), [])


def test_a_node_can_be_forgotten_after_stop_app(trio):
    trio[2].ctl("stop_app")
    assert members(trio[0]) == names(*trio[:2])
    trio[0].ctl("forget_cluster_node", trio[2].name)
    assert members(trio[0], "disk_nodes") == names(*trio[:2])


def test_the_survivor_of_two_can_forget_the_other_offline(lab, connect):
    survivor, lost = lab.cluster(2)
    lost.kill()
    eventually(lambda: survivor.ctl_json("cluster_status")["majority"], False)
    done = survivor.try_ctl("forget_cluster_node", "--offline", lost.name)
    assert (done.returncode, "lost" in done.stderr) == (0, True), done.stderr
    declare(connect(survivor))


def test_drain_hands_over_and_revive_lets_clients_back(trio, connect):
    channel = connect(trio[0])
    publish(channel, mirrored_queue(trio, channel), "kept")
    trio[0].ctl("drain")
    with disconnected(320, "maintenance"):
        channel.connection.sleep(10)
    assert not trio[0].greets()
    assert trio[0].ctl_json("list_queues", "pid") != [{"pid": trio[0].name}]
    trio[0].ctl("revive")
    assert bodies(drain(connect(trio[0]), "ha")) == ["kept"]
