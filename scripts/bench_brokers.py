"""Fresh, private brokers for the benchmarks, and warren-perf runs against them."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import platform
import resource
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench_fronts import listener_settings
from local_nodes import (BUILD, HOST, Failure, Node, Ports, Warren, output_of, port_is_free, process_fields, program,
                         wait_until)

FIRST_PORT = 26000  # Below the ephemeral range, so that no outgoing connection takes one.
DEBIAN_RABBITMQ = Path("/usr/lib/rabbitmq/bin")
MB = 1e6

Summary = dict[str, Any]


def erlang_environment(scripts: Path) -> dict[str, str]:
    """Ours, without settings meant for another RabbitMQ, and with any Erlang that was installed beside this one."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RABBITMQ_", "ERL_"))}
    beside = [str(folder / "bin") for folder in scripts.parents if (folder / "bin/erl").exists()]
    return env | {"PATH": os.pathsep.join([*beside[:1], env.get("PATH", os.defpath)]), "LANG": "C.UTF-8"}


@dataclass
class Rabbit(Node):
    scripts: Path
    epmd_port: int
    settings: str

    def _environment(self) -> dict[str, str]:
        loopback = "-kernel inet_dist_use_interface {127,0,0,1}"
        return erlang_environment(self.scripts) | {
            "HOME": str(self.dir.parent), "ERL_EPMD_PORT": str(self.epmd_port), "ERL_EPMD_ADDRESS": HOST,
            "RABBITMQ_NODENAME": self.name, "RABBITMQ_USE_LONGNAME": "true",
            "RABBITMQ_DIST_PORT": str(self.cluster_port),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": loopback, "RABBITMQ_CTL_ERL_ARGS": loopback,
            "RABBITMQ_MNESIA_BASE": str(self.dir / "data"), "RABBITMQ_LOG_BASE": str(self.dir),
            "RABBITMQ_PID_FILE": str(self.dir / "beam.pid"), "RABBITMQ_CONF_ENV_FILE": str(self.dir / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.dir / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.dir / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.dir / "plugins")}

    def start(self) -> None:
        self.dir.mkdir(exist_ok=True)
        (self.dir / "rabbitmq.conf").write_text(f"listeners.tcp.default = {HOST}:{self.port}\n{self.settings}")
        (self.dir / "plugins").write_text("[].")
        self.spawn([self.scripts / "rabbitmq-server"], self._environment())

    def ctl(self, *args: object) -> str:
        return output_of(self.scripts / "rabbitmqctl", *args, env=self._environment())

    def enable(self, plugin: str) -> None:
        output_of(self.scripts / "rabbitmq-plugins", "enable", plugin, env=self._environment())

    def join(self, seed: Node) -> None:
        self.ctl("stop_app")
        self.ctl("join_cluster", seed.name)
        self.ctl("start_app")


@dataclass(frozen=True)
class Product:
    """Warren, or the RabbitMQ whose scripts are in a folder."""

    name: str = "Warren"
    scripts: Path | None = None

    @staticmethod
    def rabbitmq(scripts: Path) -> Product:
        """The version comes from a folder's name, since rabbitmqctl would leave a cookie and an epmd behind."""
        for core in (scripts / "rabbitmq-server").resolve().parent.parent.glob("plugins/rabbit-[0-9]*"):
            return Product(f"RabbitMQ {core.name.removeprefix('rabbit-').removesuffix('.ez')}", scripts)
        raise Failure(f"{scripts} is not the folder of an installed RabbitMQ's rabbitmq-server")

    @property
    def mirrors(self) -> bool:
        """RabbitMQ 4 replicates with quorum queues only."""
        return not self.scripts or self.name.startswith("RabbitMQ 3.")


def worker_pid(node: Node) -> int:
    """The process that does the work, which for RabbitMQ is not the one that was started."""
    if not (pid := node.pid()):
        raise Failure(f"{node.name} has exited: {node.log_file.read_text(errors='replace')[-500:]}")
    return int((node.dir / "beam.pid").read_text()) if isinstance(node, Rabbit) else pid


def checked(output: str) -> Summary:
    """warren-perf's summary. A message that was lost, repeated or out of order is a failure."""
    summary: Summary = json.loads(output)
    for fault in ("duplicated", "out_of_order", "nacked"):
        if summary[fault]:
            raise Failure(f"{summary[fault]} messages were {fault.replace('_', ' ')}")
    return summary


@dataclass
class Brokers:
    """The joined nodes of one product."""

    product: Product
    nodes: list[Node]
    dir: Path
    tls_port: int
    front_port: int  # For MQTT or STOMP.
    start_seconds: float = 0

    def start(self) -> None:
        began = time.monotonic()
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            node.wait_ready()
        self.start_seconds = time.monotonic() - began

    def _command(self, flags: str) -> list[str]:
        uri = [] if "--uri " in flags else ["--uri", self.nodes[0].url]
        return [str(program("warren-perf")), *uri, "--json", "--timeout", "120", *shlex.split(flags)]

    def enable(self, plugin: str) -> None:
        """Warren needs no plug-ins."""
        for node in self.nodes:
            if isinstance(node, Rabbit):
                node.enable(plugin)

    def perf(self, flags: str) -> Summary:
        """Runs warren-perf to its end."""
        return checked(output_of(*self._command(flags), "--quiet"))

    def perf_during(self, flags: str, action: Callable[[], object]) -> Summary:
        """Runs warren-perf for as long as the action takes."""
        with self.background(flags) as process:
            action()
            process.send_signal(signal.SIGINT)
            output, complaint = process.communicate()
        if process.returncode:
            raise Failure(f"warren-perf exited with {process.returncode}: {complaint.strip()}")
        return checked(output)

    @contextlib.contextmanager
    def background(self, flags: str) -> Iterator[subprocess.Popen[str]]:
        """A warren-perf that has connected, and is killed afterwards."""
        with subprocess.Popen([*self._command(flags), "--interval", "86400"], stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, text=True) as process:
            try:
                assert process.stderr
                if not (line := process.stderr.readline()).startswith("Connected"):
                    raise Failure(line.strip())
                yield process
            finally:
                process.kill()

    def _memory_mb(self, field: str) -> float:
        return max(int(line.split()[1]) * 1024 / MB for node in self.nodes
                   for line in Path(f"/proc/{worker_pid(node)}/status").read_text().splitlines()
                   if line.startswith(field))

    def resident_mb(self) -> float:
        """Of the largest node, as is peak_mb."""
        return self._memory_mb("VmRSS:")

    def peak_mb(self) -> float:
        return self._memory_mb("VmHWM:")

    def cpu_seconds(self) -> float:
        ticks = sum(int(field) for node in self.nodes for field in process_fields(worker_pid(node))[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def data_files(self) -> list[Path]:
        return [Path(folder, name) for node in self.nodes for folder, _, names in os.walk(node.dir / "data")
                for name in names]

    def disk_mb(self) -> float:
        blocks = 0
        for file in self.data_files():
            with contextlib.suppress(FileNotFoundError):
                blocks += file.stat().st_blocks
        return blocks * 512 / MB


def tls_settings(folder: Path, port: int) -> str:
    certificate, key = folder / "tls.pem", folder / "tls.key"
    output_of("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=bench",
              "-addext", f"subjectAltName=IP:{HOST}", "-out", certificate, "-keyout", key)
    return (f"listeners.ssl.default = {HOST}:{port}\nssl_options.certfile = {certificate}\n"
            f"ssl_options.keyfile = {key}\nssl_options.cacertfile = {certificate}\n")


@contextlib.contextmanager
def port_mapper(scripts: Path, port: int) -> Iterator[None]:
    """An epmd of our own. Erlang would otherwise start one that stays behind."""
    with subprocess.Popen(["epmd", "-port", str(port), "-address", HOST], env=erlang_environment(scripts),
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as epmd:
        try:
            wait_until(lambda: not port_is_free(port), "epmd to listen")
            yield
        finally:
            epmd.kill()


@contextlib.contextmanager
def started(product: Product, parent: Path | None, size: int = 1, tls: bool = False,
            front: str = "") -> Iterator[Brokers]:
    """New nodes with default settings. They and their files, which are under `parent`, are gone afterwards."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 17),) * 2)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=parent))).resolve()
        ports = cleanup.enter_context(contextlib.closing(Ports()))
        brokers = Brokers(product, [], folder, ports.take(FIRST_PORT), ports.take(FIRST_PORT))
        epmd_port = ports.take(FIRST_PORT)
        cookie = folder / ".erlang.cookie"
        cookie.touch(mode=0o600)
        cookie.write_text(os.urandom(16).hex())
        if product.scripts:
            cleanup.enter_context(port_mapper(product.scripts, epmd_port))
        for index in range(size):
            place = (f"n{index + 1}@{HOST}", folder / f"n{index + 1}",
                     ports.take(FIRST_PORT), ports.take(FIRST_PORT), ports.take(FIRST_PORT))
            settings = tls_settings(folder, brokers.tls_port) if tls and not index else ""
            settings += listener_settings(front, brokers.front_port) if front else ""
            node = (Rabbit(*place, product.scripts, epmd_port, settings) if product.scripts
                    else Warren(*place, cookie, settings))
            brokers.nodes.append(node)
            cleanup.callback(node.kill)
        brokers.start()
        if tls:  # RabbitMQ opens this listener after the plain one.
            wait_until(lambda: not port_is_free(brokers.tls_port), "the TLS listener")
        for node in brokers.nodes[1:]:
            node.join(brokers.nodes[0])
            node.wait_ready()
        yield brokers


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def whole(text: str) -> int:
    positive(text)
    return int(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="what to measure (everything)")
    parser.add_argument("--scale", type=positive, default=1, help="multiplies message, queue and connection counts (1)")
    parser.add_argument("--dir", type=Path, default=BUILD, help="a folder on the disk to measure (the build's)")


def chosen(names: list[str], known: list[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise Failure(f"nothing is named {name}; the names are {', '.join(known)}")
    return names or known


def scaled(count: int, scale: float) -> int:
    return max(round(count * scale), 1)


def machine() -> str:
    models = [line.split(":", 1)[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 1e9
    return (f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
            f"{memory_gb:.0f} GB, Linux {platform.release()}")


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(unit: str, values: dict[str, float]) -> float | None:
    """How many times better Warren is than the best other product. With any unit but "/s", less is better."""
    ours, others = values.get(Product().name), [value for name, value in values.items() if name != Product().name]
    if not ours or not others:
        return None
    return ours / max(others) if unit == "/s" else min(others) / ours
