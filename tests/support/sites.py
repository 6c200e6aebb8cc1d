"""A virtual host in which a test's queues lie local to its client, remote from it, or mirrored."""

import functools
import json

from support.client import MIRROR_ALL, Connections, declare, unique
from support.nodes import External, Lab

PLACEMENTS = ("local", "remote", "mirrored")
VHOSTS_AT_ONCE = 16


class Site:
    """Queues made by queue() have their master on `home`. Channels made by channel() are on `node`."""

    def __init__(self, nodes, placement, vhost):
        self.nodes, self.placement, self.vhost = nodes, placement, vhost
        self.home = nodes[0]
        self.node = nodes[0 if placement == "local" else 1]
        self.url = self.node.url(vhost)
        self.connections = Connections()

    def channel(self, node=None, **options):
        """A channel on a new connection, in confirm mode unless confirm=False."""
        return self.connections(node or self.node, self.vhost, **options)

    @functools.cached_property
    def _declarer(self):
        return self.channel(self.home)

    def queue(self, arguments=None, **options):
        """Declares a queue, durable unless said otherwise, and returns its name."""
        return declare(self._declarer, arguments, **options)

    def ctl(self, verb, *args):
        return self.home.ctl(verb, "-p", self.vhost, *args)

    def set_policy(self, queue, definition, priority=1, operator=False):
        """Sets a policy on one queue, keeping it mirrored if it was. Returns the policy's name."""
        name = unique("policy")
        mirroring = MIRROR_ALL if self.placement == "mirrored" and not operator else {}
        self.home.set_policy(name, f"^{queue}$", definition | mirroring, "-p", self.vhost, "--priority", priority,
                             "--apply-to", "queues", verb="set_operator_policy" if operator else "set_policy")
        return name


def new_vhost(node, placement):
    vhost = unique(placement)
    node.add_vhost(vhost)
    if placement == "mirrored":
        node.set_policy("mirror", ".*", MIRROR_ALL, "-p", vhost, "--apply-to", "queues")
    return vhost


def import_vhosts(node, placement):
    """As new_vhost, but many for the price of one control command."""
    vhosts = [unique(placement) for _ in range(VHOSTS_AT_ONCE)]
    permission = {"user": node.user, "configure": ".*", "write": ".*", "read": ".*"}
    policy = {"name": "mirror", "pattern": ".*", "apply-to": "queues", "definition": MIRROR_ALL}
    file = node.dir / "vhosts.json"
    file.write_text(json.dumps({
        "vhosts": [{"name": vhost} for vhost in vhosts],
        "permissions": [permission | {"vhost": vhost} for vhost in vhosts],
        "policies": [policy | {"vhost": vhost} for vhost in vhosts if placement == "mirrored"]}))
    node.ctl("import_definitions", file)
    return vhosts


class SharedCluster:
    """Three nodes for many tests, each of which gets a new virtual host. A crash fails one test, not the rest."""

    def __init__(self):
        self.lab, self.unused = None, {}

    def open_site(self, placement):
        if not self.lab:
            self.lab, self.unused = Lab(), {}
            try:
                self.lab.cluster()
            except BaseException:
                self.close()
                raise
        if not self.unused.get(placement):
            self.unused[placement] = import_vhosts(self.lab.nodes[0], placement)
        return Site(self.lab.nodes, placement, self.unused[placement].pop())

    def close_site(self, site):
        site.connections.close()
        print(self.lab.logs())
        try:
            site.home.ctl("delete_vhost", site.vhost)
            assert all(node.running() for node in site.nodes)
        except BaseException:
            self.close()
            raise

    def close(self):
        lab, self.lab = self.lab, None
        if lab:
            lab.close()


class ExternalCluster:
    """The brokers named by --url. rabbitmqctl is slow, so all tests of a placement share a virtual host."""

    def __init__(self, urls, ctl):
        self.nodes = [External(url, ctl) for url in urls]
        self.vhosts = {}

    def open_site(self, placement):
        if placement not in self.vhosts:
            self.vhosts[placement] = new_vhost(self.nodes[0], placement)
        return Site(self.nodes, placement, self.vhosts[placement])

    def close_site(self, site):
        site.connections.close()

    def close(self):
        for vhost in self.vhosts.values():
            self.nodes[0].ctl("delete_vhost", vhost)
