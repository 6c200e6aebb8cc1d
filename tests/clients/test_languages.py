"""Client libraries in Ruby, PHP and C."""

from pathlib import Path

import pytest
from support.client import depth, get, publish
from support.nodes import run

HERE = Path(__file__).parent


def output_of(*argv):
    done = run(*argv, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("interpreter, script", [("ruby", "bunny_client.rb"), ("php", "amqplib_client.php")])
def test_confirm_requeue_and_consume(site, ch, interpreter, script):
    queue = site.queue()
    assert output_of(interpreter, HERE / script, site.url, queue).splitlines() == ["é0 0 1", "é1 1 0", "é2 2 0"]
    assert depth(ch, queue) == 0


def test_rabbitmq_c_tools(site, ch):
    queue, url = site.queue(), f"--url={site.url}"
    output_of("amqp-publish", url, "--routing-key", queue, "--persistent", "--header", "from: c", "--body", "hello")
    message = get(ch, queue, auto_ack=True)
    assert (message.body, message.headers) == ("hello", {"from": "c"})
    publish(ch, queue, "a", "b", "c")
    assert output_of("amqp-get", url, "--queue", queue) == "a"
    assert output_of("amqp-consume", url, "--queue", queue, "--count", 2, "cat") == "bc"
    assert output_of("amqp-delete-queue", url, "--queue", queue).strip() == "0"
