"""Fixtures for the tests that drive real nodes. docs/testing.md lists them."""

import contextlib

import pytest

pytest.register_assert_rewrite("support")

from support.client import Connections  # noqa: E402
from support.far import rabbitmq  # noqa: E402
from support.nodes import Lab, sanitized  # noqa: E402
from support.sites import PLACEMENTS, ExternalCluster, SharedCluster  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--url", action="append", default=[],
                     help="test this running broker instead of Warren; repeat it for each node of a cluster")
    parser.addoption("--ctl", default="rabbitmqctl", help="the control command of the first --url")
    parser.addoption("--far-rabbitmq", metavar="DIR",
                     help="have shovels and federation reach a RabbitMQ, which is started from this folder")


def pytest_runtest_setup(item):
    if item.config.option.url:
        if "lab" in item.fixturenames:
            pytest.skip("starts its own nodes")
        if marker := item.get_closest_marker("differs"):
            pytest.skip(marker.args[0])
    elif item.get_closest_marker("unsanitized") and sanitized():
        pytest.skip("the sanitizers distort memory use")


@pytest.fixture
def lab():
    """Makes nodes and clusters of the test's own."""
    with contextlib.closing(Lab()) as opened:
        yield opened
        print(opened.logs())


@pytest.fixture
def node(lab):
    return lab.node()


@pytest.fixture
def far(lab, pytestconfig):
    """Another broker, for shovels and federation to reach."""
    if scripts := pytestconfig.option.far_rabbitmq:
        with rabbitmq(scripts) as broker:
            yield broker
    else:
        yield lab.node()


@pytest.fixture
def trio(lab):
    return lab.cluster(3)


@pytest.fixture
def connect():
    """connect(node, vhost="/", user=None, password=None, confirm=True) is a channel on a new connection."""
    with contextlib.closing(Connections()) as connections:
        yield connections


@pytest.fixture(scope="session")
def shared(pytestconfig):
    urls = pytestconfig.option.url
    with contextlib.closing(ExternalCluster(urls, pytestconfig.option.ctl) if urls else SharedCluster()) as cluster:
        yield cluster


def visit(shared, request, placement):
    if placement != "local" and len(request.config.option.url) == 1:
        pytest.skip("needs a --url for a second node")
    opened = shared.open_site(placement)
    yield opened
    shared.close_site(opened)


@pytest.fixture(params=PLACEMENTS)
def site(shared, request):
    """Runs the test once in each placement."""
    yield from visit(shared, request, request.param)


@pytest.fixture
def local(shared, request):
    """A site for a test to which placement makes no difference."""
    yield from visit(shared, request, "local")


@pytest.fixture
def ch(site):
    """A confirming channel of the site."""
    return site.channel()
