"""OpenStack's oslo.messaging, across nodes, with mirrored queues."""

import json
import sys
from pathlib import Path

import pytest
from support.nodes import run


@pytest.mark.parametrize("site", ["mirrored"], indirect=True)
def test_call_cast_and_fanout(site):
    urls = [node.url(site.vhost) for node in (site.nodes[-1], site.home, site.node)]
    done = run(sys.executable, Path(__file__).with_name("oslo_rpc.py"), *urls)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"call": ["two", 5], "cast": "to anyone",
                                       "fanout": [["one", "to all"], ["two", "to all"]]}
