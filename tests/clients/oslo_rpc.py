"""Two oslo.messaging RPC servers and a client. Prints what was answered and heard. Arguments: three URLs"""

import json
import os
import queue
import sys

import oslo_messaging
from oslo_config import cfg


class Endpoint:
    def __init__(self, name, heard):
        self.name, self.heard = name, heard

    def add(self, context, a, b):
        return [self.name, a + b]

    def note(self, context, text):
        self.heard.put([self.name, text])


def transport(url):
    return oslo_messaging.get_rpc_transport(cfg.CONF, url.replace("amqp:", "rabbit:", 1))


def main(client_url, *server_urls):
    heard = queue.Queue()
    for name, url in zip(("one", "two"), server_urls):
        target = oslo_messaging.Target(topic="compute", server=name)
        oslo_messaging.get_rpc_server(transport(url), target, [Endpoint(name, heard)], executor="threading").start()
    client = oslo_messaging.RPCClient(transport(client_url), oslo_messaging.Target(topic="compute"))

    results = {"call": client.prepare(server="two").call({}, "add", a=2, b=3)}
    client.cast({}, "note", text="to anyone")
    results["cast"] = heard.get()[1]
    client.prepare(fanout=True).cast({}, "note", text="to all")
    results["fanout"] = sorted([heard.get(), heard.get()])
    print(json.dumps(results), flush=True)
    os._exit(0)  # Stopping the servers politely takes seconds.


if __name__ == "__main__":
    main(*sys.argv[1:])
