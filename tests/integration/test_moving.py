"""Moving in: RabbitMQ's definitions and settings.

tests/data/definitions/ holds one topology as RabbitMQ 3.10.8 and 4.2.5 exported it: by `rabbitmqctl export_definitions`
(ctl), by /api/definitions (http), and by /api/definitions/orders (vhost). A user named after a digest has the password
DIGEST-pässword.
"""

import json
import re

import pytest
from support.client import bodies, declare, drain, publish, refused
from support.nodes import ROOT, run, start_all
from support.web import api_of

VERSIONS = ["3.10", "4.2"]
ALL = {"configure": ".*", "write": ".*", "read": ".*"}
GUEST = {"vhosts": [{"name": "/"}], "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
         "permissions": [{"user": "guest", "vhost": "/"} | ALL]}


@pytest.fixture
def exported(lab):
    """exported(version, form) is a copy of that file, whose shovel and upstream dial a closed port of the lab's."""
    def copy(version, form):
        name = f"rabbitmq-{version}-{form}.json"
        text = (ROOT / "tests/data/definitions" / name).read_text()
        (lab.dir / name).write_text(re.sub(r'127\.0\.0\.1:[12]"', f'127.0.0.1:{port}"', text))
        return lab.dir / name

    port = lab.port()
    return copy


def try_import(node, definitions, *options):
    return node.try_ctl("import_definitions", *options, input=json.dumps(definitions))


def assert_holds(node, definitions, *options):
    """Each field of each item comes back in Warren's own export."""
    ours = json.loads(node.ctl("export_definitions", *options))
    for item in definitions["parameters"]:
        if item["component"] == "vhost-limits":
            item["value"] = {key: limit for key, limit in item["value"].items() if limit >= 0}
    for section, items in definitions.items():
        if isinstance(items, list):
            assert [item for item in items if not any(item.items() <= row.items() for row in ours[section])] == []
            assert len(ours[section]) == len(items)


def assert_works(node, connect):
    for digest in ("md5", "sha512", "sha256"):
        channel = connect(node, "orders", digest, f"{digest}-pässword")
    with refused(channel, 403):
        publish(channel, "order.eu.created", "denied", exchange="events")
    channel = connect(node, "orders")
    headers = {"paid": True, "amount": 100, "region": "eu"}
    publish(channel, "order.eu.created", "paid", exchange="events", headers=headers)
    publish(channel, "order.eu.created", "open", exchange="events", headers={"paid": False})
    publish(channel, "capped", "1", "2", "3", exchange="amq.direct")
    assert [bodies(drain(channel, name)) for name in ("work", "ledger", "capped")] == [
        ["paid", "open"], ["paid"], ["2", "3"]]
    declare(channel, {"x-max-priority": 5, "x-max-length-bytes": 5_000_000_000, "x-overflow": "reject-publish",
                      "x-single-active-consumer": True}, name="work")
    assert "history\tstream\tretention\t2\n" in node.ctl("list_queues", "-p", "orders", "name,type,policy,messages")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("way", ["command", "setting", "http"])
def test_an_export_arrives_whole(lab, connect, exported, version, way):
    node = lab.node({"load_definitions": exported(version, "http")} if way == "setting" else {})
    if way == "command":
        node.ctl("import_definitions", exported(version, "http"))
    elif way == "http":
        api_of(node).ok("POST", "/api/definitions", exported(version, "http").read_bytes())
    else:
        node.restart()
    assert_holds(node, json.loads(exported(version, "http").read_text()))
    assert_works(node, connect)


@pytest.mark.parametrize("version", VERSIONS)
def test_bindings_that_rabbitmqctl_leaves_dangling_are_skipped_only_on_request(node, connect, exported, version):
    before = node.ctl("export_definitions")
    assert "--skip-dangling-bindings" in node.refusal("import_definitions", exported(version, "ctl"))
    assert node.ctl("export_definitions") == before
    done = node.try_ctl("import_definitions", "--skip-dangling-bindings", exported(version, "ctl"))
    assert (done.returncode, done.stderr.count("skipped the binding")) == (0, 4)
    assert_works(node, connect)
    assert "orders\tOrder flow\t[production, eu]\n" in node.ctl("list_vhosts", "name", "description", "tags")


def test_a_misspelt_section_is_not_passed_over_in_silence(node):
    assert 'ignored the list "Queues"' in try_import(node, {"Queues": [{"name": "q"}]}).stderr


def test_bindings_of_generated_queues_are_skipped_with_a_bounded_warning(node):
    bindings = [{"source": "amq.topic", "destination": f"amq.gen-{i}"} for i in range(25)]
    done = try_import(node, {"bindings": bindings + [{"source": "amq.rabbitmq.log", "destination": "q"}]})
    assert (done.returncode, done.stderr.splitlines()[20:]) == (0, ["Warning: skipped 6 more such bindings"])


@pytest.mark.parametrize("version", VERSIONS)
def test_one_virtual_host_goes_into_another(node, exported, version):
    node.add_vhost("copy")
    node.ctl("import_definitions", "-p", "copy", exported(version, "vhost"))
    definitions = json.loads(exported(version, "vhost").read_text())
    for item in definitions["parameters"] + definitions["policies"]:
        item.pop("vhost", None)  # 3.10 leaves it in these.
    assert_holds(node, definitions, "-p", "copy")
    assert node.ctl_json("list_queues") == []
    assert "'orders'; name the one" in node.refusal("import_definitions", exported("4.2", "vhost"))


def test_metadata_of_virtual_hosts_takes_effect_and_is_exported_where_rabbitmq_reads_it(node, exported):
    node.ctl("import_definitions", exported("4.2", "http"))
    assert "protected" in node.refusal("delete_vhost", "orders")
    node.ctl("disable_vhost_deletion_protection", "orders")
    node.ctl("delete_vhost", "orders")
    node.ctl("set_vhost_tags", "eu/wëst 1", "a", "b")
    queues = [{"name": "plain"}, {"name": "old", "type": "classic"}, {"name": "brief", "durable": False}]
    assert try_import(node, {"queues": queues}, "-p", "eu/wëst 1").returncode == 0
    assert {row["name"]: row["type"] for row in node.ctl_json("list_queues", "-p", "eu/wëst 1", "name", "type")} == {
        "plain": "quorum", "by-default": "quorum", "old": "classic", "brief": "classic", "classic": "classic"}
    metadata = json.loads(node.ctl("export_definitions"))["vhosts"][1]["metadata"]
    assert metadata == {"description": "", "tags": ["a", "b"], "default_queue_type": "quorum"}


def test_a_fault_that_only_shows_in_a_new_virtual_host_changes_nothing(node):
    node.ctl("set_vhost_limits", '{"max-queues": 1}')
    before = node.ctl("export_definitions")
    new = {"vhosts": [{"name": "v"}], "queues": [{"vhost": "v", "name": "q"}],
           "exchanges": [{"vhost": "v", "name": "h", "type": "headers"}]}
    binding = {"vhost": "v", "destination": "q"}
    for section, items, words in [
        ("parameters", [{"vhost": "v", "component": "vhost-limits", "name": "limits", "value": {"max": 1}}], "limit"),
        ("bindings", [binding | {"source": "h", "arguments": {"x-match": "most"}}], "x-match"),
        ("bindings", [binding | {"source": "amq.headers", "arguments": {"x-match": 1}}], "x-match"),
        ("bindings", [binding | {"source": "amq.other"}], "'amq.other' does not exist"),
        ("queues", [{"name": "a"}, {"name": "b"}], "would have 2 queues"),
        ("queues", [{"name": "big", "arguments": {"k": "x" * 5_000_000}}], "larger than"),
        ("users", [{"name": "u", "password": 1234}], "must be text"),
        ("users", [{"name": "u", "tags": [1]}], '"tags"'),
        ("global_parameters", [{"name": "p"}], "needs a value"),
        ("permissions", [{"user": "guest", "note": json.loads("[" * 99 + "]" * 99)} | ALL], "nested"),
    ]:
        done = try_import(node, new | {section: items})
        assert (done.returncode, words in done.stderr) == (69, True), done.stderr
        assert node.ctl("export_definitions") == before


def test_more_items_than_one_commit_takes(node):
    names = [f"q{i}" for i in range(2500)]
    definitions = {"queues": [{"name": name} for name in names],
                   "bindings": [{"source": "amq.direct", "destination": name} for name in [*names, "last"]]}
    assert 'item 2501 of "bindings"' in try_import(node, definitions).stderr
    assert node.ctl_json("list_queues") == []
    definitions["queues"].append({"name": "last"})
    assert try_import(node, definitions).returncode == 0
    names = sorted([*names, "last"])
    assert node.ctl("-s", "list_bindings", "destination_name").split() == names + names
    assert len(json.loads(node.ctl("export_definitions"))["bindings"]) == 2501


def test_nodes_that_load_the_same_file_at_once_agree(lab):
    path = lab.dir / "definitions.json"
    path.write_text(json.dumps(GUEST | {"queues": [{"name": f"q{i}"} for i in range(2500)]}))
    nodes = [lab.node({"load_definitions": path}, start=False) for _ in range(3)]
    for node in nodes:
        node.flags = ["--join", nodes[0].address]
    start_all(nodes)
    assert nodes[2].ctl("-s", "list_queues", "state") == "running\n" * 2500


def test_a_folder_loads_as_one_whole_and_again_only_when_it_changes(lab):
    folder = lab.dir / "definitions"
    folder.mkdir()
    (folder / "1-queues.json").write_text(json.dumps({"queues": [{"name": "q"}], "users": [{"name": "guest"}]}))
    (folder / "2-users.json").write_text(json.dumps(GUEST, indent="\t"), "utf-8-sig", newline="\r\n")
    (folder / "notes.txt").write_text("not JSON")
    node = lab.node({"management.load_definitions": folder, "definitions.skip_if_unchanged": "true"})
    node.ctl("authenticate_user", "guest", "guest")
    node.ctl("delete_queue", "q")
    node.restart()
    assert node.ctl("-s", "list_queues", "name") == ""
    (folder / "3-more.json").write_text('{"queues": [{"name": "r"}]}')
    node.restart()
    assert node.ctl("-s", "list_queues", "name") == "q\nr\n"
    (folder / "4-bad.json").write_text('{\n"queues": [,]}')
    assert "4-bad.json:2: invalid JSON" in node.refusal("import_definitions", folder, status=64)


def test_passwords_can_be_hashed_for_the_way_back(lab):
    node = lab.node({"password_hashing_module": "rabbit_password_hashing_sha512"})
    node.ctl("add_user", "ann", "secret")
    [ann, _] = json.loads(node.ctl("export_definitions"))["users"]
    assert ann["hashing_algorithm"] == "rabbit_password_hashing_sha512"
    node.ctl("authenticate_user", "ann", "secret")


def test_a_folder_of_settings_as_containers_have_it(lab, connect):
    folder = lab.dir / "conf.d"
    folder.mkdir()
    (folder / "10-defaults.conf").write_text("loopback_users.guest = false\nlog.console = true\nheartbeat = 1\n")
    (folder / "20-metrics.conf").write_text("management_agent.disable_metrics_collector = true")
    (folder / "90-own.conf").write_bytes(b"\xef\xbb\xbfheartbeat=7\r\ndefault_queue_type = quorum\r\n"
                                         b"stream.listeners.tcp.default = 5552\r\nauth_mechanisms.1 = PLAIN\r\n"
                                         b"auth_mechanisms.2 = ANONYMOUS\r\n")
    (folder / "90-own.conf.dpkg-old").write_text("nonsense")
    node = lab.node(flags=["--config", folder])
    assert "heartbeat = 7\n" in node.ctl("environment")
    assert "stream.listeners.tcp.default is unused" in node.log()
    node.add_vhost("v")
    for vhost in ("/", "v"):
        declare(connect(node, vhost))
        assert node.ctl("-s", "list_queues", "-p", vhost, "type") == "quorum\n"
    (folder / "95-secret.conf").write_text("\ndefault_pass = encrypted:abc")
    assert "95-secret.conf:2: Warren cannot decrypt" in run(*node.command()).stderr


KUBERNETES = {"queue_master_locator": "min-masters", "cluster_partition_handling": "pause_minority",
              "cluster_formation.peer_discovery_backend": "rabbit_peer_discovery_k8s",
              "cluster_formation.k8s.host": "kubernetes.default", "cluster_formation.k8s.address_type": "hostname",
              "cluster_formation.target_cluster_size_hint": 3}


def test_the_seeds_of_a_pod_follow_from_its_name(lab):
    shown = run(*lab.node(KUBERNETES, start=False).command(), "--check", "--name", "w@mq-server-2.mq-nodes.prod",
                "--cluster-port", 25000).stdout
    assert [line.split(" = ")[1] for line in shown.splitlines() if ".nodes." in line] == [
        f"mq-server-{i}.mq-nodes.prod:25000" for i in range(3)]


def test_a_named_seed_stands_in_for_the_pods(lab):
    nodes = [lab.node(KUBERNETES, start=False) for _ in range(2)]
    for node in nodes:
        node.settings["cluster_formation.k8s.seed_node"] = nodes[0].address
    start_all(nodes)
    assert len(nodes[1].ctl_json("cluster_status")["running_nodes"]) == 2
    assert "no peers can be discovered" in lab.node(KUBERNETES).log()


@pytest.mark.unsanitized
def test_many_definitions_take_little_more_memory_than_they_keep(lab, node):
    count, file = 20_000, lab.dir / "many.json"
    file.write_text(json.dumps({"queues": [{"name": "q"}], "bindings": [
        {"vhost": "/", "source": "amq.direct", "destination": "q", "destination_type": "queue", "routing_key": f"k{n}",
         "arguments": {}} for n in range(count)]}))
    node.ctl("import_definitions", file)
    peaks = {"import": node.peak_bytes()}
    node.restart()
    kept = node.peak_bytes()
    assert len(node.ctl_json("list_bindings")) == count + 1
    peaks["list"] = node.peak_bytes()
    node.restart()
    assert len(json.loads(node.ctl("export_definitions", "-"))["bindings"]) == count
    peaks["export"] = node.peak_bytes()
    assert {name: peak - kept for name, peak in peaks.items() if peak - kept > count * 800} == {}
