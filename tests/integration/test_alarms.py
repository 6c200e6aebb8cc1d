"""Memory and disk alarms."""

import pytest
from support.client import Pipeline, bodies, declare, drain, publish
from support.waiting import QUIET_S, eventually

MEMORY = ("memory", ["set_vm_memory_high_watermark", "absolute", "1MB"], ["set_vm_memory_high_watermark", "0.9"])
DISK = ("disk", ["set_disk_free_limit", "900TB"], ["set_disk_free_limit", "mem_relative", "0"])


def watch_blocking(channel):
    """A list that gains the reason of each connection.blocked, and None for each connection.unblocked."""
    events = []
    channel.connection.add_on_connection_blocked_callback(lambda _, frame: events.append(frame.method.reason))
    channel.connection.add_on_connection_unblocked_callback(lambda *_: events.append(None))
    return events


def alarms(node):
    return [(alarm["node"], alarm["resource"]) for alarm in node.ctl_json("cluster_status")["alarms"]]


@pytest.mark.parametrize(("resource", "trip", "clear"), [MEMORY, DISK], ids=["memory", "disk"])
def test_an_alarm_on_one_node_blocks_only_publishers_on_another(trio, connect, resource, trip, clear):
    publisher, consumer = connect(trio[0]), connect(trio[0])
    queue = declare(publisher)
    publish(publisher, queue, "before")
    events, pipeline = watch_blocking(publisher), Pipeline(publisher)
    trio[2].ctl(*trip)
    assert alarms(trio[1]) == [(trio[2].name, resource)]
    pipeline.publish(queue, "during")
    eventually(lambda: events, [f"low on {resource}"], publisher.connection.sleep)
    publisher.connection.sleep(QUIET_S)
    assert bodies(drain(consumer, queue)) == ["before"]

    trio[2].ctl(*clear)
    pipeline.settle()
    eventually(lambda: events[1:], [None], publisher.connection.sleep)
    assert bodies(drain(consumer, queue)) == ["during"]


def test_an_alarm_ends_with_its_node(trio, connect):
    channel = connect(trio[0])
    queue, pipeline = declare(channel), Pipeline(channel)
    trio[1].ctl(*DISK[1])
    pipeline.publish(queue, "waits")
    trio[1].kill()
    pipeline.settle()
    assert pipeline.acked == ["waits"]
    assert alarms(trio[0]) == []


def test_limits_come_from_the_settings(lab):
    node = lab.node({"total_memory_available_override_value": "1MB", "disk_free_limit.relative": "2.0"})
    status = node.ctl_json("status")
    assert (status["vm_memory_high_watermark_limit"], status["disk_free_limit"]) == (400_000, 2_000_000)
    assert alarms(node) == [(node.name, "memory")]


@pytest.mark.unsanitized
def test_a_memory_alarm_clears_once_the_memory_is_free(lab, connect):
    node = lab.node()
    node.ctl("set_vm_memory_high_watermark", "absolute", str(node.resident_bytes() + 20_000_000))
    hoarder = connect(node, confirm=False)
    hoarder.tx_select()
    publish(hoarder, declare(hoarder), *["x" * 50_000] * 300)
    hoarder.basic_qos()
    node.ctl("set_vm_memory_high_watermark", "absolute", str(node.resident_bytes() - 7_000_000))
    assert alarms(node) == [(node.name, "memory")]
    hoarder.tx_rollback()
    eventually(lambda: alarms(node), [])


@pytest.mark.parametrize("command", [
    ["set_vm_memory_high_watermark", "1.5"], ["set_vm_memory_high_watermark", "2GB"],
    ["set_vm_memory_high_watermark", "absolute", "0.4"], ["set_disk_free_limit", "relative", "1"],
])
def test_a_malformed_limit_is_refused(node, command):
    assert node.try_ctl(*command).returncode == 64
    assert alarms(node) == []
