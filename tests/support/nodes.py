"""Real Warren processes on loopback, and other brokers named by URL."""

import contextlib
import json
import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

from support.waiting import PATIENCE_S, wait_until

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("WARREN_BUILD", "build")
HOST = "127.0.0.1"
PORTS = range(16000, 25000)  # Below the ephemeral range, so that no outgoing connection takes one.
CRASH_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|runtime error:")
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]
# OpenSSL frees 400,000 blocks while it derives the cookie's key. Holding them all in the sanitizer's quarantine costs
# more than the rest of a control command, whose own blocks fit in this much.
SMALL_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=4:" + os.environ.get("ASAN_OPTIONS", "")}


def sanitized():
    return "-fsanitize" in (BUILD / "flags").read_text()


def run(*argv, **options):
    """Runs a program to its end and returns the CompletedProcess. Fails if a sanitizer reported."""
    done = subprocess.run([str(a) for a in argv], capture_output=True, text=True, timeout=3 * PATIENCE_S, **options)
    assert not CRASH_REPORT.search(done.stderr), done.stderr
    return done


class Broker:
    """What a test may do with any broker node."""

    user = password = "guest"

    def url(self, vhost="/", user=None, password=None):
        login = f"{quote(user or self.user, safe='')}:{quote(password or self.password, safe='')}"
        return f"amqp://{login}@{self.host}:{self.port}/{quote(vhost, safe='')}"

    def try_ctl(self, *args, env=os.environ, **options):
        return run(*self.ctl_command(), *args, env=env | SMALL_QUARANTINE, **options)

    def ctl(self, *args, **options):
        """The output of a control command that must succeed."""
        done = self.try_ctl(*args, **options)
        assert done.returncode == 0, f"{args} exited with {done.returncode}: {done.stdout}{done.stderr}"
        return done.stdout

    def refusal(self, *args, status=69):
        """The complaint of a control command that must fail."""
        done = self.try_ctl(*args)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr

    def ctl_json(self, *args):
        return json.loads(self.ctl(*args, "--formatter", "json"))

    def set_policy(self, name, pattern, definition, *options, verb="set_policy"):
        self.ctl(verb, *options, name, pattern, json.dumps(definition))

    def add_vhost(self, vhost):
        self.ctl("add_vhost", vhost)
        self.ctl("set_permissions", "-p", vhost, self.user, ".*", ".*", ".*")


class External(Broker):
    """A running broker that the tests do not own."""

    def __init__(self, url, ctl):
        parts = urlsplit(url)
        self.host, self.port = parts.hostname, parts.port or 5672
        self.user, self.password = parts.username or self.user, parts.password or self.password
        self._ctl = shlex.split(ctl)

    def ctl_command(self):
        return self._ctl


class Node(Broker):
    """One warren process. Change `settings`, `flags`, `env` or `wrapper` at will; they apply from the next start."""

    host = HOST

    def __init__(self, lab, name, settings, flags):
        self.name = f"{name}@{HOST}"
        self.dir = lab.dir / name
        self.dir.mkdir()
        self.data_dir, self.log_file, self.cookie_file = self.dir / "data", self.dir / "log", lab.cookie_file
        self.port, self.cluster_port, self.http_port = lab.port(), lab.port(), lab.port()
        self.address = f"{HOST}:{self.cluster_port}"
        self.settings, self.flags, self.env, self.wrapper = dict(settings), list(flags), {}, []
        self.process = None
        self.log_file.touch()

    def command(self):
        config = self.dir / "cluster.conf"
        config.write_text("".join(f"{key} = {value}\n" for key, value in self.settings.items()))
        return [str(a) for a in (
            BUILD / "warren", "--config", config, "--name", self.name, "--data-dir", self.data_dir,
            "--cookie-file", self.cookie_file, "--bind", self.host, "--port", self.port,
            "--cluster-port", self.cluster_port, "--http-port", self.http_port, *self.flags)]

    def ctl_command(self):
        return [BUILD / "warrenctl", "--node", self.address, "--cookie-file", self.cookie_file]

    def start(self, wait=True):
        assert not self.running()
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen([*self.wrapper, *DIES_WITH_US, *self.command()], cwd=self.dir,
                                            env=os.environ | self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if wait:
            self.wait_ready()

    def greets(self):
        with contextlib.suppress(OSError), socket.create_connection((self.host, self.port), 1) as probe:
            probe.sendall(b"AMQP\x00\x00\x09\x01")
            return probe.recv(1) == b"\x01"
        return False

    def wait_ready(self):
        wait_until(lambda: not self.running() or self.greets(), f"{self.name} to take clients")
        assert self.running(), f"{self.name} exited:\n{self.log()}"

    def running(self):
        return self.process is not None and self.process.poll() is None

    def wait_exit(self):
        """The exit status of a node that ends by itself."""
        process, self.process = self.process, None
        try:
            return process.wait(PATIENCE_S)
        finally:
            process.kill()

    def stop(self):
        """A clean stop, which must succeed. A sanitized node reports leaks through its status."""
        self.resume()
        self.process.terminate()
        status = self.wait_exit()
        assert status == 0, f"{self.name} exited with {status}:\n{self.log()[-6000:]}"

    def kill(self):
        assert self.running(), f"{self.name} had already exited:\n{self.log()[-6000:]}"
        self.process.kill()
        self.wait_exit()

    def restart(self):
        self.stop()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def join(self, other, ram=False):
        self.ctl("join_cluster", *(["--ram"] if ram else []), other.address)

    def log(self):
        return self.log_file.read_text(errors="replace")

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


class Lab:
    """Owns a directory, ports and nodes. Closing it fails if a node crashed, leaked or would not stop."""

    def __init__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="warren-test-"))
        self.cookie_file = self.dir / "cookie"
        self.cookie_file.touch(mode=0o600)
        self.cookie_file.write_text(os.urandom(16).hex())
        self.nodes, self._claims = [], []

    def port(self):
        """A free port. An abstract socket named after it keeps other test processes away until close()."""
        for port in random.SystemRandom().sample(PORTS, 200):
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0warren-test-port-{port}")
                socket.create_server((HOST, port)).close()
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return port
        raise RuntimeError("no free port")

    def node(self, settings=(), flags=(), start=True):
        node = Node(self, f"n{len(self.nodes) + 1}", settings, flags)
        self.nodes.append(node)
        if start:
            node.start()
        return node

    def cluster(self, size=3, settings=(), ram=()):
        """Joined nodes, as a list. Those whose index is in `ram` are RAM nodes."""
        nodes = [self.node(settings, start=False) for _ in range(size)]
        start_all(nodes)
        for index, node in enumerate(nodes[1:], 1):
            node.join(nodes[0], ram=index in ram)
            node.wait_ready()
        return nodes

    def logs(self):
        return "".join(f"--- {node.name}\n{node.log()[-3000:]}" for node in self.nodes)

    def close(self):
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self.dir)
            cleanup.callback(self._check_logs)
            for claim in self._claims:
                cleanup.callback(claim.close)
            started = [node for node in self.nodes if node.process]
            for node in started:
                node.resume()
                cleanup.callback(node.stop)

    def _check_logs(self):
        for node in self.nodes:
            report = CRASH_REPORT.search(node.log())
            assert not report, node.log()[report.start():][:6000]


def start_all(nodes):
    """Starts nodes together, since each may need the others for a majority."""
    for node in nodes:
        node.start(wait=False)
    for node in nodes:
        node.wait_ready()
