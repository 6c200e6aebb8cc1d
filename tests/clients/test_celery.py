"""Two real Celery workers, on different nodes, with mirrored queues."""

import contextlib
import subprocess
import sys
import time

import celery_app
import pytest
from support.client import Consumer, bodies
from support.nodes import DIES_WITH_US
from support.waiting import PATIENCE_S, eventually


@contextlib.contextmanager
def worker(url, name):
    with subprocess.Popen([*DIES_WITH_US, sys.executable, celery_app.__file__, url, name]) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("site", ["mirrored"], indirect=True)
def test_retry_countdown_and_broadcast(site, ch):
    with (worker(site.home.url(site.vhost), "one@test"), worker(site.url, "two@test"),
          celery_app.make_app(site.nodes[-1].url(site.vhost)) as app):
        eventually(lambda: sorted(name for reply in app.control.ping(limit=2) for name in reply),
                   ["one@test", "two@test"])

        assert app.send_task("flaky", [2]).get(PATIENCE_S) == 2

        # A worker holds each of these unacknowledged, and raises its prefetch to make room for other tasks.
        for _ in range(2 * celery_app.PREFETCH):
            app.send_task("clock", countdown=3600)
        sent = time.time()
        assert app.send_task("clock", countdown=0.5).get(PATIENCE_S) >= sent + 0.5

        announcements = site.queue()
        app.send_task("announce", [announcements], exchange="everyone", routing_key="all", ignore_result=True)
        assert sorted(bodies(Consumer(ch, announcements).take_only(2))) == ["one@test", "two@test"]
