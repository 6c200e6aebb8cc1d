"""Starting and stopping warren."""

import json
import signal
import socket
import subprocess

import pika
import pytest
from support.client import bodies, declare, disconnected, drain, exists, publish
from support.nodes import BUILD, HOST, run
from support.waiting import QUIET_S, eventually, wait_until


def start_failure(node):
    """The one line with which the node refuses to start."""
    done = run(*node.command())
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize(("settings", "flags", "words"), [
    ({}, ["--prot", "1"], "the nearest is --port"),
    ({}, ["--port"], "--port needs a value"),
    ({}, ["--port", "70000"], "from 1 to 65535"),
    ({}, ["--name", "a b@c"], "NAME@HOST"),
    ({}, ["--config", "/nonexistent/x.conf"], "/nonexistent/x.conf"),
    ({}, ["--data-dir", "/dev/null/data"], "/dev/null/data"),
    ({"heartbeat": 1, "hartbeat": 1}, [], "cluster.conf:2: unknown setting 'hartbeat'; the nearest is 'heartbeat'"),
    ({"auth_backends.1": "ldap"}, [], "auth_backends.1"),
    ({"listeners.ssl.default": 1}, [], "ssl_options.certfile"),
    ({"load_definitions": "/nonexistent/d.json"}, [], "/nonexistent/d.json"),
])
def test_a_bad_start_is_one_line(lab, settings, flags, words):
    assert words in start_failure(lab.node(settings, flags, start=False))


@pytest.mark.parametrize("which", ["port", "cluster_port"])
def test_a_busy_port_is_named(lab, which):
    node = lab.node(start=False)
    with socket.create_server((HOST, getattr(node, which))):
        assert str(getattr(node, which)) in start_failure(node)


def test_a_data_directory_takes_one_node(lab, node):
    second = lab.node(start=False)
    second.data_dir = node.data_dir
    assert "locked by another node" in start_failure(second)


def test_a_cookie_that_others_can_read_is_refused(lab):
    lab.cookie_file.chmod(0o644)
    assert str(lab.cookie_file) in start_failure(lab.node(start=False))


def test_paths_default_to_the_home_directory(lab):
    home = lab.dir / "home"
    done = run(BUILD / "warren", "--config", "/dev/null", "--check", "--name", "a", env={"HOME": str(home)})
    assert f"node.name = a@{socket.gethostname()}\n" in done.stdout
    assert f"node.data_dir = {home}/.local/share/warren/a\n" in done.stdout
    assert f"node.cookie_file = {home}/.warren.cookie\n" in done.stdout


def test_tuning_keys_are_reported(lab):
    node = lab.node({"hipe_compile": "true"})
    assert "hipe_compile is unused" in node.log()


@pytest.mark.parametrize("stop", [
    lambda node: node.process.send_signal(signal.SIGTERM),
    lambda node: node.process.send_signal(signal.SIGINT),
    lambda node: node.ctl("stop"),
], ids=["SIGTERM", "SIGINT", "warrenctl"])
def test_a_clean_stop_tells_clients_and_keeps_messages(node, connect, stop):
    channel = connect(node)
    queue = declare(channel)
    publish(channel, queue, "kept")
    stop(node)
    assert node.wait_exit() == 0
    with disconnected(320, "shutdown"):
        channel.connection.sleep(5)
    node.start()
    assert bodies(drain(connect(node), queue)) == ["kept"]


def test_defaults_are_made_once(lab, connect):
    node = lab.node({"default_user": "ann", "default_pass": "secret", "default_vhost": "v"})
    assert node.ctl_json("list_users") == [{"user": "ann", "tags": ["administrator"]}]
    declare(connect(node, "v", "ann", "secret"))
    assert "secret" not in node.ctl("environment")
    node.ctl("delete_user", "ann")
    node.restart()
    assert node.ctl_json("list_users") == []


def test_definitions_in_a_file_replace_the_defaults(lab, connect):
    path = lab.dir / "definitions.json"
    path.write_text("\ufeff" + json.dumps({
        "vhosts": [{"name": "/"}], "users": [{"name": "ann", "password": "secret", "tags": "a, b"}],
        "permissions": [{"user": "ann", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "q", "vhost": "/"}]}))
    node = lab.node({"load_definitions": path})
    assert exists(connect(node, "/", "ann", "secret"), "q")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(node)


def test_invalid_definitions_stop_the_node(lab):
    path = lab.dir / "definitions.json"
    path.write_text('{"queues": [{"name": "q", "vhost": "missing"}]}')
    node = lab.node({"load_definitions": path}, start=False)
    node.start(wait=False)
    assert node.wait_exit() == 1
    assert "virtual host 'missing' does not exist" in node.log().splitlines()[-1]


def test_a_node_that_waits_for_its_cluster_answers_operators_but_not_clients(lab):
    seed = lab.node(start=False)
    waiting = lab.node(flags=["--join", seed.address], start=False)
    waiting.start(wait=False)
    wait_until(lambda: waiting.try_ctl("ping").returncode == 0, "an answer")
    assert waiting.ctl_json("status")["state"] == "starting"
    assert not waiting.greets()
    assert "not ready" in waiting.try_ctl("list_queues").stderr
    assert waiting.try_ctl("await_startup", "--timeout", "0.1").returncode == 75
    seed.start(wait=False)
    waiting.ctl("await_startup")
    assert waiting.greets()


def test_await_startup_can_come_before_the_node_and_its_cookie(lab):
    node = lab.node(start=False)
    lab.cookie_file.unlink()
    with subprocess.Popen([*node.ctl_command(), "await_startup", "--timeout", "30"]) as waiter:
        with pytest.raises(subprocess.TimeoutExpired):
            waiter.wait(QUIET_S)
        node.start(wait=False)
    assert waiter.returncode == 0
    assert node.greets()


def test_nodes_that_share_one_list_form_one_cluster(lab):
    nodes = [lab.node(start=False) for _ in range(3)]
    for node in reversed(nodes):
        node.settings = {f"cluster_formation.classic_config.nodes.{n}": peer.address for n, peer in enumerate(nodes)}
        node.start(wait=False)
    for node in nodes:
        node.ctl("await_online_nodes", "3")
        node.wait_ready()
    eventually(lambda: sorted(nodes[2].ctl_json("cluster_status")["running_nodes"]), [node.name for node in nodes])
    assert [row["user"] for row in nodes[1].ctl_json("list_users")] == ["guest"]
