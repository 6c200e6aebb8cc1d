"""warrenctl's formats, hints and health checks, and commands that are cut short."""

import contextlib
import csv
import io
import os
import pty
import subprocess

import pytest
from support.client import QUORUM, bodies, declare, drain, fill, numbered, publish
from support.mirrors import copies, mirror_everything, wait_for_copies
from support.nodes import BUILD, DIES_WITH_US, run
from support.waiting import PATIENCE_S, eventually


def on_terminal(node, *args):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            subprocess.run([*node.ctl_command(), *args], stdout=terminal, timeout=PATIENCE_S, check=True)
        text = b""
        with contextlib.suppress(OSError):
            while piece := screen.read(4096):
                text += piece
    return text.decode().splitlines()


@contextlib.contextmanager
def started(node, *args):
    """A command that runs beside the test."""
    with subprocess.Popen([*DIES_WITH_US, *node.ctl_command(), *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True) as command:
        try:
            yield command
        finally:
            command.kill()


def outcome(command):
    complaint = command.communicate(timeout=PATIENCE_S)[1]
    return command.returncode, complaint


def test_a_terminal_gets_aligned_columns_and_no_control_characters(node, connect):
    channel = connect(node)
    for name in ("注文", "e\u0301", "a\x1b[2J\u009b\u202e"):
        declare(channel, name=name)
    fill(channel, "注文", numbered(12))
    assert on_terminal(node, "-q", "list_queues", "name", "messages", "durable", "policy") == [
        "name                  messages  durable  policy",
        "a\\x1b[2J\\u009b\\u202e         0  true",
        "e\u0301                            0  true",
        "注文                        12  true",
    ]
    assert on_terminal(node, "-s", "list_users", "--formatter", "table") == ["guest\t[administrator]"]


def test_csv_quotes_every_cell(node, connect):
    declare(connect(node), {"k": "v"}, name='a,"b"')
    table = node.ctl("list_queues", "name", "arguments", "--formatter=csv")
    assert list(csv.reader(io.StringIO(table))) == [["name", "arguments"], ['a,"b"', '[{"k","v"}]']]


def test_columns_that_only_rabbitmq_measures_stay_empty_and_in_place(node, connect):
    declare(connect(node), name="q")
    done = node.try_ctl("-q", "list_queues", "name", "memory", "messages")
    assert (done.stdout, "does not measure memory" in done.stderr) == ("name\tmemory\tmessages\nq\t\t0\n", True)


@pytest.mark.parametrize(("command", "words"), [
    ("list-queues", "the nearest is 'list_queues'"),
    ("purge", "the nearest is 'purge_queue'"),
    ("help lsit_users", "the nearest is 'list_users'"),
    ("list_queues mesages", "the nearest is 'messages'"),
    ("list_queues --onlin", "the nearest is --online"),
    ("status --formater json", "the nearest is --formatter"),
    ("status --formatter yaml", "csv or json"),
    ("enable_feature_flag all", "come on by themselves"),
    ("hash_password --hashing-algorithm crc x", "sha512"),
])
def test_mistakes_get_a_hint_without_a_node(command, words):
    done = run(BUILD / "warrenctl", *command.split())
    assert (done.returncode, words in done.stderr) == (64, True), done.stderr


def test_passwords_come_from_standard_input(node, connect):
    hashed = run(BUILD / "warrenctl", "hash_password", input="pä ss\n").stdout.strip()
    node.ctl("add_user", "ann", "--pre-hashed-password", input=hashed)
    node.ctl("authenticate_user", "ann", input="\ufeffpä ss\r\n")
    assert node.try_ctl("authenticate_user", "ann", input="other\n").returncode == 65
    assert "<password> is missing" in node.try_ctl("add_user", "bob", input="").stderr


def test_parameters_are_kept_until_their_virtual_host_goes(node, connect):
    node.add_vhost("v")
    assert "does not act on it" in node.try_ctl("set_parameter", "-p", "v", "plug-in", "s", '{"a": [1]}').stderr
    node.ctl("set_parameter", "-p", "v", "vhost-limits", "limits", '{"max-queues": 3}')
    node.ctl("set_global_parameter", "answer", "42")
    node.ctl("set_cluster_name", "shop")
    assert connect(node).connection._impl.server_properties["cluster_name"] == "shop"
    node.restart()
    assert node.ctl("-s", "list_parameters", "-p", "v").splitlines() == [
        'plug-in\ts\t{"a":[1]}', 'vhost-limits\tlimits\t{"max-queues":3}']
    assert node.ctl("-s", "list_global_parameters") == "answer\t42\ncluster_name\t\"shop\"\n"
    assert "must be text" in node.refusal("set_global_parameter", "cluster_name", "1")
    node.ctl("clear_global_parameter", "cluster_name")
    assert node.ctl_json("cluster_status")["cluster_name"] == node.name
    node.ctl("clear_parameter", "-p", "v", "vhost-limits", "limits")
    assert node.ctl_json("list_vhost_limits", "-p", "v") == {}
    assert "does not exist" in node.refusal("clear_parameter", "plug-in", "s")
    node.ctl("delete_vhost", "v")
    assert node.ctl_json("list_parameters", "--global") == []


def test_whatever_a_parameter_holds_can_be_exported_and_imported_again(node):
    node.ctl("import_definitions", input='{"global_parameters": [{"name": "p", "value": "a\\u0000b"}]}')
    assert "nested" in node.refusal("set_global_parameter", "deep", "[" * 2045 + "]" * 2045)
    export = node.ctl("export_definitions")
    assert '{"name":"p","value":"a\\u0000b"}' in export
    node.ctl("import_definitions", input=export)


def test_suspended_listeners_keep_their_clients(node, connect):
    channel = connect(node)
    node.ctl("check_port_listener", node.port)
    node.ctl("check_protocol_listener", "amqp091")
    assert str(node.port) in node.ctl("check_port_connectivity")
    assert "cannot connect" in node.refusal("check_port_connectivity", "--address", "127.0.0.2")
    node.ctl("suspend_listeners")
    assert not node.greets()
    assert "no listener" in node.refusal("check_port_listener", node.port)
    assert "amqp" not in node.ctl("listeners")
    publish(channel, declare(channel, name="q"), "1")
    node.ctl("resume_listeners")
    assert bodies(drain(connect(node), "q")) == ["1"]


def test_certificates_that_expire_soon_fail_the_check(lab):
    path = lab.dir / "server.pem"
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=soon", "-days", 10, "-out", path,
        "-keyout", os.devnull, check=True)
    node = lab.node({"ssl_options.certfile": path})
    [row] = node.ctl_json("certificates")
    assert (row["subject"], row["days_left"] in (9, 10)) == ("CN=soon", True)
    assert "CN=soon" in node.refusal("check_certificate_expiration")
    node.ctl("check_certificate_expiration", "--within", 8, "--unit", "days")
    node.refusal("check_certificate_expiration", "--unit", "hours", status=64)
    path.write_text("")
    assert "no certificate" in node.refusal("check_certificate_expiration")


def test_checks_see_other_nodes_alarms_and_quorums_at_risk(trio, connect):
    first, second, third = trio
    wait_for_copies(trio, declare(connect(first), QUORUM, name="q"), 3)
    first.ctl("check_if_node_is_quorum_critical")
    third.kill()
    eventually(lambda: first.try_ctl("check_if_node_is_quorum_critical").returncode, 69)
    assert [row["state"] for row in first.ctl_json("quorum_status", "q")] == ["running", "running", "down"]
    first.refusal("await_online_quorum_plus_one", "-t", "0.05", status=75)
    third.start()
    first.ctl("await_online_quorum_plus_one")
    second.ctl("set_vm_memory_high_watermark", "0")
    first.ctl("check_local_alarms")
    assert f"{second.name} has a memory alarm" in first.refusal("check_alarms")
    assert first.ctl_json("alarms") == [{"node": second.name, "resource": "memory"}]
    third.kill()
    second.kill()
    eventually(lambda: "majority" in first.try_ctl("check_if_node_is_quorum_critical").stderr, True)


def test_a_report_covers_every_virtual_host_and_holds_no_secret(lab, connect):
    node = lab.node({"default_pass": "guest", "ssl_options.password": "sesame"})
    node.add_vhost("v")
    node.ctl("set_parameter", "plug-in", "s", '{"src-uri": "amqp://a:sesame@b"}')
    declare(connect(node, "v"), name="orders")
    report = node.ctl("report")
    assert "Majority: yes" in report
    assert "\norders\tclassic\trunning" in report
    assert "sesame" not in report


@pytest.fixture
def running_sync(lab, connect):
    """Three nodes and a sync_queue through the second, which cannot finish because the third is paused."""
    nodes = master, second, third = lab.cluster(3, {"cluster_silence_timeout": 60000})
    channel = connect(master)
    fill(channel, declare(channel, name="q"), numbered(100))
    mirror_everything(master, {"ha-mode": "all", "ha-sync-mode": "manual"})
    eventually(lambda: master.ctl("-s", "list_queues", "slave_pids").count("@"), 2)
    third.pause()
    with started(second, "sync_queue", "q") as command:
        eventually(lambda: copies(master, "q"), [master.name, second.name])
        yield nodes, command
    third.resume()


def test_cancelling_ends_a_running_sync_and_a_later_one_completes(running_sync):
    (master, second, third), command = running_sync
    second.ctl("cancel_sync_queue", "q")
    assert outcome(command) == (69, "Error: sync_queue was interrupted: cancel_sync_queue was run\n")
    assert copies(master, "q") == [master.name, second.name]
    third.resume()
    third.ctl("sync_queue", "q")
    assert len(copies(master, "q")) == 3


def test_a_command_hears_that_its_node_is_stopping(running_sync):
    (master, second, third), command = running_sync
    second.process.terminate()
    eventually(lambda: second.greets(), False)
    second.process.terminate()
    assert outcome(command) == (69, "Error: sync_queue was interrupted: the node is stopping\n")
    assert second.wait_exit() == 0
