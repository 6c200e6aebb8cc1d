"""The broker at the far end of a shovel or a federation link: a Warren node, or RabbitMQ under --far-rabbitmq."""

import contextlib
import json
import sys
from pathlib import Path

from support.client import Pipeline, numbered, pump_until
from support.nodes import HOST, ROOT, Broker, run
from support.waiting import wait_until


class Rabbit(Broker):
    host = HOST

    def __init__(self, node):
        self.node, self.port = node, node.port

    def ctl(self, *args):
        return self.node.ctl(*args)

    def kill(self):
        self.node.kill()

    def start(self):
        self.node.start()
        self.node.wait_ready()


@contextlib.contextmanager
def rabbitmq(scripts):
    sys.path.append(str(ROOT / "scripts"))
    from bench_brokers import Product, started

    with started(Product.rabbitmq(Path(scripts)), None) as brokers:
        yield Rabbit(brokers.nodes[0])


def define(node, component, name, definition, vhost="/"):
    """Keys are given with underscores."""
    value = {key.replace("_", "-"): value for key, value in definition.items()}
    node.ctl("set_parameter", "-p", vhost, component, name, json.dumps(value))


def self_signed(folder):
    """The files of a certificate for HOST, and of its key."""
    pem, key = folder / "tls.pem", folder / "tls.key"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-subj",
        "/CN=guest", "-addext", f"subjectAltName=IP:{HOST}", "-out", pem, "-keyout", key)
    return pem, key


def pour_confirmed(channel, key, count, exchange=""):
    """Publishes numbered messages, all of which must be confirmed, and returns their bodies."""
    pipeline = Pipeline(channel)
    pipeline.publish(key, *numbered(count), exchange=exchange)
    pipeline.settle()
    assert pipeline.nacked == []
    return numbered(count)


def collect(channel, queue, expected):
    """Consumes until every expected body has come, repeats allowed. Returns them in the order of first arrival."""
    seen = {}
    channel.basic_consume(queue, lambda *delivery: seen.setdefault(delivery[-1].decode()), auto_ack=True)
    pump_until(channel, lambda: len(seen) >= len(expected), f"{len(expected)} different messages")
    return list(seen)


def wait_for_row(node, command, **wanted):
    """The first row of shovel_status or federation_status whose fields contain these texts."""
    def find():
        rows = node.ctl_json(command)
        return next((row for row in rows if all(text in str(row.get(key)) for key, text in wanted.items())), None)

    return wait_until(find, f"a row of {command} with {wanted}")
