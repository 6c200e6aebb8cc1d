"""The local cluster, the demo and the benchmarks. The benchmarks run tiny, and their figures are not judged."""

import json
import os
import random
import re
import signal
import socket
import subprocess
from xml.etree import ElementTree

import pytest
from support.nodes import BUILD, CRASH_REPORT, HOST, ROOT, run
from support.waiting import wait_until

NOT_RUNNING = 3
pytestmark = pytest.mark.usefixtures("lab")


class Scripts:
    """Runs the scripts with a home, a folder and ports of the test's own."""

    def __init__(self, lab):
        self.home, self.dir = lab.dir, lab.dir / "cluster"
        self.port = random.SystemRandom().randrange(10000, 15000)

    def __call__(self, name, *args, status=0):
        done = run(ROOT / "scripts" / name, *args, "--dir", self.dir, "--port", self.port,
                   env=os.environ | {"HOME": str(self.home)})
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def ctl(self, output, *args):
        """Runs warrenctl as the output suggests."""
        done = run(BUILD / "warrenctl", "--node", re.search(r"--node (\S+)", output)[1], *args, "--formatter", "json",
                   env=os.environ | {"HOME": str(self.home)})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def script(lab):
    scripts = Scripts(lab)
    yield scripts
    logs = "".join(log.read_text(errors="replace") for log in scripts.dir.glob("*/log"))
    print(logs[-6000:])
    scripts("cluster", "stop")
    assert not CRASH_REPORT.search(logs)


def pids(output):
    return [int(pid) for pid in re.findall(r"pid (\d+)", output)]


def ports(output):
    return [int(port) for port in re.findall(r"@127\.0\.0\.1:(\d+)  cluster", output)]


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def test_cluster_starts_once_grows_and_stops(script):
    assert "There is no local cluster" in script("cluster", "status", status=NOT_RUNNING)
    first = script("cluster", "start", 2)
    assert len(script.ctl(first, "cluster_status")["running_nodes"]) == 2
    assert script("cluster", "start") == first == script("cluster", "status")
    grown = script("cluster", "start", 3)
    assert pids(grown)[:2] == pids(first) and len(script.ctl(grown, "cluster_status")["running_nodes"]) == 3
    assert "a cluster of 3 is running" in script("cluster", "start", 1, status=1)
    (script.dir / "notes").touch()
    script("cluster", "stop")
    assert all(map(is_free, ports(grown))) and os.listdir(script.dir) == ["notes"]
    assert "There is no local cluster" in script("cluster", "stop")


def test_node_comes_back_although_its_port_was_taken(script):
    before = script("cluster", "start")
    os.kill(pids(before)[1], signal.SIGKILL)
    wait_until(lambda: is_free(ports(before)[1]), "the node to die")
    assert "not running" in script("cluster", "status", status=NOT_RUNNING)
    with socket.create_server((HOST, ports(before)[1])):
        after = script("cluster", "start")
    assert [old == new for old, new in zip(ports(before), ports(after))] == [True, False, True]
    assert len(script.ctl(after, "cluster_status")["running_nodes"]) == 3


def test_stop_spares_a_process_that_inherited_a_nodes_id(script):
    started = script("cluster", "start", 1)
    os.kill(pids(started)[0], signal.SIGKILL)
    record = script.dir / "warren1/pid"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        record.write_text(f"{stranger.pid} {record.read_text().split()[1]}")
        script("cluster", "stop")
    assert stranger.returncode == 0


def test_demo_loses_nothing_and_can_be_run_again(script):
    victims = []
    for _ in range(2):
        output = script("demo", "--seconds", 2)
        victims += re.findall(r"kill -9 of the master, (\S+)", output)
        assert "0 lost, 0 duplicated, 0 out of order" in output and "cluster stop" in output
        times = re.findall(r"^ +(\d+) s ", output, re.MULTILINE)
        assert times and len(times) == len(set(times))
        assert len(script.ctl(output, "cluster_status")["running_nodes"]) == 3
    assert len(set(victims)) == 2


@pytest.mark.parametrize("names", [
    ["tls", "mirrored-remote", "backlog", "latency", "delayed", "mqtt-qos1", "web-stomp"],
    ["cold-backlog", "declare", "list-queues", "start", "idle", "look-up"]])
def test_bench_measures_each_kind_of_workload(lab, names):
    report = lab.dir / "report.json"
    done = run(ROOT / "scripts/bench", *names, "--only", "warren", "--seconds", 1, "--scale", 0.001,
               "--dir", lab.dir, "--json", report)
    assert done.returncode == 0, done.stdout + done.stderr
    workloads = json.loads(report.read_text())["workloads"]
    assert [name for name in names if workloads[name]["results"]["Warren"]["value"] > 0] == names
    assert not list(lab.dir.glob("bench-*"))


def test_bench_load_prints_figures_for_each_scenario(lab):
    done = run(ROOT / "scripts/bench-load", "--scale", 0.001, "--dir", lab.dir)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {line.split()[0] for line in done.stdout.splitlines()[1:]} == {
        "idle", "1k-persistent", "1k-transient", "small-persistent", "small-transient", "priorities", "ttl",
        "unconfirmed", "slow-consumer", "mirror-persistent", "mirror-transient", "unacked", "spread", "recovery",
        "disk", "queues", "connections", "stalled-consumer", "publishers"}


def test_bench_names_its_workloads_when_given_another():
    done = run(ROOT / "scripts/bench", "smal")
    assert done.returncode == 1 and "nothing is named smal; the names are small, " in done.stderr


def test_bench_report_compares_with_the_best_peer(tmp_path):
    def row(unit, *values):
        names = ("Warren", "RabbitMQ 3", "RabbitMQ 4")
        return {"unit": unit, "results": {name: {"value": value} for name, value in zip(names, values)}}

    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    results.write_text(json.dumps({"workloads": {"a<b": row("/s", 9000, 100, 300), "start": row("s", 4, 2, 8)}}))
    table = run(ROOT / "scripts/bench-report", results, "--chart", chart).stdout.splitlines()
    assert table[2:] == ["| `a<b` | /s | 9,000 | 100 | 300 | 30 |", "| `start` | s | 4 | 2 | 8 | 0.5 |"]
    assert {"a<b", "30", "start", "0.5"} <= set(ElementTree.parse(chart).getroot().itertext())
