"""Prints how long the web UI's pages take to appear with 10,000 mirrored queues on three nodes: from the change of
address to the frame after the page was drawn, as the median of five visits."""

import contextlib
import json
import statistics

from support.browser import Browser
from support.nodes import Lab

QUEUES, VISITS = 10_000, 5
PAGES = ["queues", "queues?page=150", "queues?name=0999", "queues?sort=messages_ready", "queues/%2F/q05000", "cluster"]
TIMED_VISIT = """
    const [page, done] = arguments, began = performance.now();
    new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
    }).observe(document.querySelector("main"), {childList: true, characterData: true, subtree: true});
    location.hash = "#/" + page;
"""

with contextlib.closing(Lab()) as lab, contextlib.closing(Browser()) as ui:
    node = lab.cluster(3)[0]
    node.set_policy("ha", ".", {"ha-mode": "exactly", "ha-params": 2, "queue-master-locator": "random"})
    queues = [{"vhost": "/", "name": f"q{n:05}", "durable": True} for n in range(QUEUES)]
    (lab.dir / "queues.json").write_text(json.dumps({"queues": queues}))
    node.ctl("import_definitions", lab.dir / "queues.json")
    ui.log_in(node)
    ui.press("Live")
    ui.find("button", "Paused")
    rounds = [[ui.driver.execute_async_script(TIMED_VISIT, page) for page in PAGES] for _ in range(VISITS)]
    for page, times in zip(PAGES, zip(*rounds)):
        print(f"{page:30}{statistics.median(times):5.0f} ms")
