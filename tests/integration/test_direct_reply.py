"""Direct reply-to: RPC without a reply queue. The responder is on the queue's node."""

from support.client import PRECONDITION_FAILED, Consumer, bodies, drain, exists, get, publish, refused
from support.waiting import eventually

REPLY_TO = "amq.rabbitmq.reply-to"


def test_each_reply_reaches_its_requester(site):
    queue, responder = site.queue(), site.channel(site.home)
    requesters = [Consumer(site.channel(), REPLY_TO, auto_ack=True) for _ in range(2)]
    for number, requester in enumerate(requesters):
        publish(requester.channel, queue, str(number), reply_to=REPLY_TO, correlation_id=f"c{number}")
    for request in Consumer(responder, queue).take(2):
        assert request.properties.reply_to.startswith(REPLY_TO + ".")
        publish(responder, request.properties.reply_to, f"re {request.body}", "again",
                correlation_id=request.properties.correlation_id)
    for number, requester in enumerate(requesters):
        replies = requester.take_only(2)
        assert (bodies(replies), replies[0].properties.correlation_id) == ([f"re {number}", "again"], f"c{number}")


def test_declare_tells_whether_the_requester_is_still_there(site, ch):
    queue, responder = site.queue(), site.channel(site.home)
    Consumer(ch, REPLY_TO, auto_ack=True)
    publish(ch, queue, "a", reply_to=REPLY_TO)
    address = get(responder, queue).properties.reply_to
    assert exists(responder, address)
    ch.connection.close()
    eventually(lambda: exists(responder, address), False)
    publish(responder, address, "too late")


def test_reply_may_be_copied_to_a_queue_or_be_the_copy(site, ch):
    queue, responder = site.queue(), site.channel(site.home)
    requester = Consumer(ch, REPLY_TO, auto_ack=True)
    publish(ch, queue, "request", reply_to=REPLY_TO)
    address = get(responder, queue, auto_ack=True).properties.reply_to
    publish(responder, address, "a", headers={"CC": [queue]})
    publish(responder, queue, "b", headers={"CC": [address]})
    publish(responder, queue, "c", headers={"BCC": [address]})
    assert bodies(requester.take_only(3)) == bodies(drain(responder, queue)) == ["a", "b", "c"]


def test_misuse_is_refused(local):
    ch = local.channel()
    with refused(ch, PRECONDITION_FAILED, "reply consumer cannot acknowledge") as spare:
        Consumer(spare, REPLY_TO)
    with refused(ch, PRECONDITION_FAILED, "fast reply consumer does not exist") as spare:
        publish(spare, "key", "a", reply_to=REPLY_TO)
    with refused(ch, PRECONDITION_FAILED, "reply consumer already set") as spare:
        Consumer(spare, REPLY_TO, auto_ack=True)
        Consumer(spare, REPLY_TO, auto_ack=True)
