"""The cluster that scripts/cluster and scripts/demo share. It outlives them, and is found again by its folder."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from local_nodes import BUILD, HOST, ROOT, Failure, Ports, Warren, port_is_free, program, say, shown

DEFAULT_DIR = ROOT / "build-cluster"
DEFAULT_PORTS = (5672, 25672, 15672)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", type=lambda text: Path(text).resolve(), default=DEFAULT_DIR,
                        help="where the cluster keeps its data and logs (build-cluster)")
    parser.add_argument("--port", type=int, help="take all ports from this one up (5672, 25672 and 15672)")


class LocalCluster:
    def __init__(self, folder: Path, first_port: int | None) -> None:
        self.dir, self._record = folder, folder / "nodes.json"
        self._first_ports = (first_port,) * 3 if first_port else DEFAULT_PORTS
        self.nodes: list[Warren] = []
        self._joined = 0
        if self._record.exists():
            record = json.loads(self._record.read_text())
            self._joined = record["joined"]
            for ports in record["ports"]:
                self._add(*ports)

    def _add(self, port: int, cluster_port: int, http_port: int) -> None:
        name = f"warren{len(self.nodes) + 1}"
        self.nodes.append(Warren(f"{name}@{HOST}", self.dir / name, port, cluster_port, http_port))

    def _save(self) -> None:
        ports = [(node.port, node.cluster_port, node.http_port) for node in self.nodes]
        draft = self._record.with_suffix(".new")
        draft.write_text(json.dumps({"joined": self._joined, "ports": ports}))
        draft.replace(self._record)

    def running(self) -> list[Warren]:
        return [node for node in self.nodes if node.pid()]

    def _assign_ports(self, size: int, ports: Ports) -> None:
        """Nodes keep the ports that they had, unless something has taken those since."""
        kinds = ("port", "cluster_port", "http_port")
        while len(self.nodes) < size:
            self._add(0, 0, 0)
        needy = [(node, kind, first) for node in self.nodes for kind, first in zip(kinds, self._first_ports)
                 if not (getattr(node, kind) and ports.claim(getattr(node, kind)) or node.pid())]
        for node, kind, first in needy:
            setattr(node, kind, ports.take(first))

    def start(self, size: int) -> None:
        """Starts the nodes that are not running, and adds nodes up to `size`."""
        program("warren")
        program("warrenctl")
        if not self.running() and (size < len(self.nodes) or not all(port_is_free(n.cluster_port) for n in self.nodes)):
            say("The last cluster cannot start again as it was, so a blank one replaces it.")
            self.remove()
        if size < len(self.nodes):
            raise Failure(f"a cluster of {len(self.nodes)} is running; first run {self.command('stop')}")
        with contextlib.closing(Ports()) as ports:
            self._assign_ports(size, ports)
            self._joined = max(self._joined, 1)
            self._save()
            members = self.nodes[:self._joined]
            for node in members:  # Together, since each may need the others for a majority.
                if not node.pid():
                    node.start()
            for node in members:
                node.wait_ready()
            for node in self.nodes[self._joined:]:
                if not node.pid():
                    node.start()
                node.wait_ready()
                node.join(self.nodes[0])
                node.wait_ready()
                self._joined += 1
                self._save()
        self.nodes[0].ctl("await_online_nodes", size)

    def remove(self) -> None:
        """Stops the nodes and deletes their files. Nothing else in the folder is touched."""
        for node in self.nodes:
            node.kill()  # Their data is going, so there is nothing to hand over or flush.
            shutil.rmtree(node.dir, ignore_errors=True)
        self._record.unlink(missing_ok=True)
        self.nodes, self._joined = [], 0

    def command(self, verb: str) -> str:
        return f"{shown(ROOT / 'scripts/cluster')} {verb}" + (f" --dir {self.dir}" if self.dir != DEFAULT_DIR else "")

    def describe(self) -> None:
        for node in self.nodes:
            state = f"pid {node.pid()}" if node.pid() else "not running"
            say(f"{node.name}  {node.url}  cluster port {node.cluster_port}  {state}")
        say()
        for node in self.running()[:1]:
            say(f"Look at it:  {shown(BUILD / 'warrenctl')} --node {node.address} cluster_status")
            say(f"Browse it:   http://{HOST}:{node.http_port}  (guest, guest)")
            say(f"Load it:     {shown(BUILD / 'warren-perf')} --uri {node.url} --time 5")
        say(f"Logs:        {shown(self.dir)}/warren*/log")
        if len(self.running()) < len(self.nodes):
            say(f"Restart:     {self.command('start')}")
        say(f"Stop it:     {self.command('stop')}")


@contextlib.contextmanager
def local_cluster(options: argparse.Namespace) -> Iterator[LocalCluster]:
    """Scripts take turns at one folder."""
    if options.port is not None and not 0 < options.port < 65536:
        raise Failure("--port must be from 1 to 65535")
    options.dir.mkdir(parents=True, exist_ok=True)
    lock = os.open(options.dir, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield LocalCluster(options.dir, options.port)
    finally:
        os.close(lock)
