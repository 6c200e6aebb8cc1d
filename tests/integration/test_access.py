"""Users, passwords, permissions and limits, as operators set them and clients meet them."""

import base64
import hashlib
import json

import pika
import pytest
from support.client import (
    ACCESS_REFUSED,
    NOT_ALLOWED,
    PRECONDITION_FAILED,
    declare,
    depth,
    disconnected,
    publish,
    refused,
)

WRONG_LOGIN = pika.exceptions.ProbableAuthenticationError
NO_ENTRY = pika.exceptions.ProbableAccessDeniedError


def rabbit_hash(password, digest="sha256"):
    return base64.b64encode(b"salt" + hashlib.new(digest, b"salt" + password.encode()).digest()).decode()


def add_ann(node, configure=".*", write=".*", read=".*"):
    node.ctl("add_user", "ann", rabbit_hash("secret"), "--pre-hashed-password")
    node.ctl("set_permissions", "ann", configure, write, read)


@pytest.fixture
def ann(connect):
    return lambda node, vhost="/", password="secret": connect(node, vhost, "ann", password)


def test_a_password_is_stored_as_a_slow_hash_and_can_change(node, ann):
    node.ctl("add_user", "ann", input="first one\r\n")
    node.ctl("set_permissions", "ann", ".*", ".*", ".*")
    ann(node, password="first one")
    stored = {user["name"]: user for user in json.loads(node.ctl("export_definitions", "-"))["users"]}["ann"]
    assert "pbkdf2" in stored["hashing_algorithm"]
    assert "password" not in stored

    node.ctl("change_password", "ann", "secret")
    with pytest.raises(WRONG_LOGIN):
        ann(node, password="first one")
    ann(node)
    node.ctl("clear_password", "ann")
    assert node.try_ctl("authenticate_user", "ann", "secret").returncode == 65


def test_rabbitmq_hashes_verify(node):
    users = [{"name": digest, "password_hash": rabbit_hash("secret", digest), "tags": [],
              "hashing_algorithm": f"rabbit_password_hashing_{digest}"} for digest in ("sha256", "sha512", "md5")]
    node.ctl("import_definitions", "-", input=json.dumps({"users": users}))
    for user in users:
        node.ctl("authenticate_user", user["name"], "secret")
        assert node.try_ctl("authenticate_user", user["name"], "wrong").returncode == 65


def test_a_virtual_host_needs_permissions(node, ann):
    add_ann(node)
    node.ctl("add_vhost", "other")
    with pytest.raises(NO_ENTRY):
        ann(node, "other")
    node.ctl("set_permissions_globally", "ann", "", "", "")
    ann(node, "other")
    node.ctl("clear_permissions", "-p", "other", "ann")
    assert node.ctl_json("list_user_permissions", "ann") == [{"vhost": "/", "configure": "", "write": "", "read": ""}]


def test_permissions_apply_to_open_connections_on_every_node(trio, ann):
    add_ann(trio[0], configure="^ann-", read="^$")
    channel = ann(trio[1])
    queue = declare(channel, name="ann-1")
    publish(channel, queue, "allowed")
    with refused(channel, ACCESS_REFUSED, "queue 'bob-1' in vhost '/' refused for user 'ann'") as spare:
        declare(spare, name="bob-1")
    with refused(channel, ACCESS_REFUSED) as spare:
        spare.basic_get(queue)
    trio[2].ctl("set_permissions", "ann", ".*", "", ".*")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"amq\.default"):
        publish(channel, queue, "refused")
    assert depth(ann(trio[0]), queue) == 1


def test_topic_permissions_limit_routing_keys(node, ann):
    add_ann(node)
    node.ctl("set_topic_permissions", "ann", "amq.topic", r"^{username}\.", "^news$")
    channel = ann(node)
    queue = declare(channel)
    publish(channel, "ann.x", "allowed", exchange="amq.topic")
    channel.queue_bind(queue, "amq.topic", "news")
    with refused(channel, ACCESS_REFUSED, "topic 'bob.x'") as spare:
        publish(spare, "bob.x", "refused", exchange="amq.topic")
    with refused(channel, ACCESS_REFUSED) as spare:
        spare.queue_bind(queue, "amq.topic", "#")
    node.ctl("clear_topic_permissions", "ann")
    channel.queue_bind(queue, "amq.topic", "#")


def test_only_an_impersonator_may_use_another_user_id(node, ann):
    add_ann(node)
    with refused(ann(node), PRECONDITION_FAILED) as spare:
        publish(spare, "q", "refused", user_id="bob")
    node.ctl("set_user_tags", "ann", "impersonator")
    publish(ann(node), "q", "allowed", user_id="bob")


@pytest.mark.parametrize("command", [("delete_user", "ann"), ("delete_vhost", "/")])
def test_a_deletion_closes_connections_on_every_node(trio, ann, command):
    add_ann(trio[0])
    channels = [ann(node) for node in trio]
    trio[1].ctl(*command)
    for channel in channels:
        with disconnected(320):
            channel.connection.sleep(10)


def test_a_namesake_does_not_inherit_permissions(node, ann):
    add_ann(node)
    node.ctl("delete_user", "ann")
    node.ctl("add_user", "ann", rabbit_hash("secret"), "--pre-hashed-password")
    with pytest.raises(NO_ENTRY):
        ann(node)


@pytest.mark.parametrize(("limit", "clear"), [
    (["set_vhost_limits"], ["clear_vhost_limits"]),
    (["set_user_limits", "ann"], ["clear_user_limits", "ann", "all"]),
])
def test_connection_limits(node, ann, limit, clear):
    add_ann(node)
    node.ctl(*limit, '{"max-connections": 1}')
    ann(node)
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=str(NOT_ALLOWED)):
        ann(node)
    node.ctl(*clear)
    ann(node)


def test_queue_limit(node, connect):
    node.ctl("set_vhost_limits", '{"max-queues": 1}')
    assert node.ctl_json("list_vhost_limits") == {"max-queues": 1}
    channel = connect(node)
    declare(channel)
    with refused(channel, PRECONDITION_FAILED, "limit") as spare:
        declare(spare)
