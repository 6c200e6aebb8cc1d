"""The Celery application of test_celery.py. Run as a script, it is a worker. Arguments: URL NAME"""

import sys
import time

from celery import Celery
from kombu import Queue
from kombu.common import Broadcast

PREFETCH = 2


def make_app(url):
    app = Celery("warren", broker=url, backend="rpc://", set_as_current=False)
    app.conf.task_queues = [Queue("celery"), Broadcast("everyone")]
    app.conf.task_acks_late = True
    app.conf.worker_concurrency, app.conf.worker_prefetch_multiplier = 1, PREFETCH
    return app


def serve(url, name):
    app = make_app(url)

    @app.task(name="flaky", bind=True)
    def flaky(task, failures):
        if task.request.retries < failures:
            raise task.retry(countdown=0)
        return task.request.retries

    @app.task(name="clock")
    def clock():
        return time.time()

    @app.task(name="announce", ignore_result=True)
    def announce(queue):
        with app.producer_or_acquire() as producer:
            producer.publish(name, exchange="", routing_key=queue)

    app.worker_main(["worker", "--pool=solo", f"--hostname={name}", "--without-mingle"])


if __name__ == "__main__":
    serve(*sys.argv[1:])
