"""Prometheus's text, checked by promtool and read into series."""

import re

from support.nodes import run
from support.web import api_of

LINE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def unescape(text):
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


class Metrics:
    def __init__(self, text):
        self.text, self.series = text, {}
        for line in text.splitlines():
            if not line.startswith("#"):
                name, labels, value = LINE.fullmatch(line).groups()
                key = name, frozenset((label, unescape(held)) for label, held in LABEL.findall(labels or ""))
                assert key not in self.series, line
                self.series[key] = float(value)

    def names(self):
        return {name for name, _ in self.series}

    def all(self, name, **labels):
        return [value for key, value in self.series.items() if key[0] == name and key[1] >= set(labels.items())]

    def __call__(self, name, **labels):
        """The value of the only series with this name and these labels."""
        [value] = self.all(name, **labels)
        return value

    def checked(self):
        done = run("promtool", "check", "metrics", input=self.text)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
        return self


def scrape(node, suffix=""):
    reply = api_of(node).call("GET", "/metrics" + suffix)
    assert (reply.status, reply.headers["Content-Type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
    return Metrics(reply.data.decode())
