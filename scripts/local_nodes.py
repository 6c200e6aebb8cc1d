"""Broker processes on loopback, for the scripts beside this file."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("WARREN_BUILD", "build")
HOST = "127.0.0.1"
PATIENCE_S = 120


class Failure(Exception):
    """Something that the person who ran the script must act on."""


def run_main(main: Callable[[], int]) -> NoReturn:
    """Exits with main's status. A Failure becomes one line, and SIGTERM unwinds as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, OSError) as failure:
        sys.exit(f"{Path(sys.argv[0]).name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def say(text: str = "") -> None:
    print(text, flush=True)


def shown(path: Path) -> str:
    """A path as one would type it here."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def program(name: str) -> Path:
    if not (BUILD / name).exists():
        raise Failure(f"{shown(BUILD / name)} is missing: run make")
    return BUILD / name


def output_of(*argv: object, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in argv]
    done = subprocess.run(words, capture_output=True, text=True, env=env, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Failure(f"{Path(words[0]).name} exited with {done.returncode}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def wait_until(condition: Callable[[], object], what: str, pause_s: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(pause_s)


def port_is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


class Ports:
    """Hands out free ports. An abstract socket named after each keeps other scripts off it while this lives."""

    def __init__(self) -> None:
        self._claims = contextlib.ExitStack()

    def claim(self, port: int) -> bool:
        with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
            attempt.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0warren-script-port-{port}")
            if port_is_free(port):
                self._claims.push(attempt.pop_all())
                return True
        return False

    def take(self, first: int) -> int:
        for port in range(first, min(first + 1000, 65536)):
            if self.claim(port):
                return port
        raise Failure(f"no port from {first} on is free")

    def close(self) -> None:
        self._claims.close()


def process_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the command's name."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def process_identity(pid: int) -> str | None:
    """Tells a process from a later one with its id, even after a reboot."""
    with contextlib.suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{process_fields(pid)[19]}"
    return None


@dataclass
class Node:
    """A broker that keeps its files in `dir`. A later script finds its process through the file `pid` there."""

    name: str
    dir: Path
    port: int
    cluster_port: int
    http_port: int

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}"

    @property
    def log_file(self) -> Path:
        return self.dir / "log"

    def start(self) -> None:
        """Returns at once; wait_ready follows."""
        raise NotImplementedError

    def ctl(self, *args: object) -> str:
        raise NotImplementedError

    def join(self, seed: Node) -> None:
        raise NotImplementedError

    def spawn(self, argv: Sequence[object], env: dict[str, str] | None = None) -> None:
        """Starts the process in a session of its own, so that it outlives the script and its terminal."""
        self.dir.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as log:
            pid = subprocess.Popen([str(word) for word in argv], env=env, cwd=self.dir, stdin=subprocess.DEVNULL,
                                   stdout=log, stderr=log, start_new_session=True).pid
        (self.dir / "pid").write_text(f"{pid} {process_identity(pid)}\n")

    def pid(self) -> int | None:
        """None unless it is running."""
        with contextlib.suppress(OSError, ValueError):
            text, identity = (self.dir / "pid").read_text().split()
            if process_identity(int(text)) == identity and process_fields(int(text))[0] != "Z":
                return int(text)
        return None

    def greets(self) -> bool:
        if not self.pid():
            last_words = self.log_file.read_text(errors="replace").strip().splitlines()[-1:]
            raise Failure(f"{self.name} exited: {''.join(last_words)} (from {shown(self.log_file)})")
        with contextlib.suppress(OSError), socket.create_connection((HOST, self.port), 1) as probe:
            probe.sendall(b"AMQP\x00\x00\x09\x01")
            return probe.recv(1) == b"\x01"
        return False

    def wait_ready(self) -> None:
        wait_until(self.greets, f"{self.name} to take clients; see {shown(self.log_file)}", pause_s=0.002)

    def _end(self, number: int) -> bool:
        if not (pid := self.pid()):
            return True
        with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
            (os.killpg if number == signal.SIGKILL else os.kill)(pid, number)
            return bool(select.select([process], [], [], PATIENCE_S)[0])
        return True

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def stop(self) -> None:
        if not self._end(signal.SIGTERM):
            self.kill()


@dataclass
class Warren(Node):
    cookie_file: Path | None = None  # By default the user's own, so that warrenctl needs no flag for it.
    settings: str = ""

    @property
    def address(self) -> str:
        return f"{HOST}:{self.cluster_port}"

    def _cookie_flags(self) -> list[object]:
        return ["--cookie-file", self.cookie_file] if self.cookie_file else []

    def start(self) -> None:
        self.dir.mkdir(parents=True, exist_ok=True)
        (self.dir / "cluster.conf").write_text(self.settings)
        self.spawn([program("warren"), "--config", self.dir / "cluster.conf", "--name", self.name, "--bind", HOST,
                    "--data-dir", self.dir / "data", "--port", self.port, "--cluster-port", self.cluster_port,
                    "--http-port", self.http_port, *self._cookie_flags()])

    def ctl(self, *args: object) -> str:
        return output_of(program("warrenctl"), "--node", self.address, *self._cookie_flags(), *args)

    def ctl_json(self, *args: object) -> Any:
        return json.loads(self.ctl(*args, "--formatter", "json"))

    def join(self, seed: Node) -> None:
        self.ctl("join_cluster", f"{HOST}:{seed.cluster_port}")
