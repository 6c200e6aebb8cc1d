"""A private network in which each node has a host of its own, and links can be cut."""

import contextlib
import ctypes
import os
import shutil

import pytest

from support.nodes import run

CLONE_NEWNET = 0x40000000
SUBNET = "192.0.2"  # It exists only in the namespaces that this file makes.
NOBODY = "02:00:00:00:00:ff"
LIBC = ctypes.CDLL(None, use_errno=True)


def checked(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def ip(commands, wrapper=()):
    done = run(*wrapper, "ip", "-batch", "-", input="\n".join(commands))
    assert done.returncode == 0, done.stderr


class Network(contextlib.ExitStack):
    """While it is open, this thread and its children are on a bridge that only the placed nodes share."""

    def __init__(self):
        super().__init__()
        self._cuts, self._hosts = [], 0
        if not shutil.which("ip"):
            pytest.skip("needs the ip command of iproute2")
        outside = self._hold()
        try:
            checked(LIBC.unshare(CLONE_NEWNET))
        except OSError as refusal:
            self.close()
            pytest.skip(f"cannot make a network namespace: {refusal.strerror}")
        self.callback(self._enter, outside)
        self._inside = self._hold()
        ip(["link set lo up", "link add hub up type bridge", f"address add {SUBNET}.254/24 dev hub"])

    def _hold(self):
        """A descriptor of this thread's namespace, which keeps it alive."""
        return self.enter_context(open("/proc/thread-self/ns/net", "rb")).fileno()

    def _enter(self, namespace):
        checked(LIBC.setns(namespace, CLONE_NEWNET))

    def place(self, node):
        """Gives a node that has never run its own host."""
        checked(LIBC.unshare(CLONE_NEWNET))
        namespace = f"/proc/{os.getpid()}/fd/{self._hold()}"
        self._enter(self._inside)
        self._hosts += 1
        node.host, node.wrapper = f"{SUBNET}.{self._hosts}", ["nsenter", f"--net={namespace}"]
        node.name, node.address = f"n{self._hosts}@{node.host}", f"{node.host}:{node.cluster_port}"
        ip([f"link add port{self._hosts} up master hub type veth peer eth0 netns {namespace}"])
        ip(["link set lo up", "link set eth0 up", f"address add {node.host}/24 dev eth0"], node.wrapper)

    def cut_one_way(self, sender, receiver):
        """The sender's packets go to a hardware address that nobody has, so they vanish without an error."""
        ip([f"neighbour replace {receiver.host} lladdr {NOBODY} dev eth0"], sender.wrapper)
        self._cuts.append((sender, receiver))

    def cut(self, node, *others):
        for other in others:
            self.cut_one_way(node, other)
            self.cut_one_way(other, node)

    def heal(self):
        while self._cuts:
            sender, receiver = self._cuts.pop()
            ip([f"neighbour delete {receiver.host} dev eth0"], sender.wrapper)
