"""Fixtures for the tests that speak in single frames."""

import pytest
from support.wire import Wires


@pytest.fixture
def dial():
    """dial(node, vhost="/", port=None, tls=None) is a Wire that has sent nothing yet."""
    with Wires() as wires:
        yield wires


@pytest.fixture
def fresh(local, dial):
    """A Wire to the local site that has sent nothing yet."""
    return dial(local.node, local.vhost)


@pytest.fixture
def wire(local, dial):
    """An open Wire to the local site, with channels 1 and 2."""
    return dial(local.node, local.vhost).open(channels=2)
