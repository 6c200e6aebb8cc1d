"""The web UI in headless Chromium. Every test also fails on an error in the browser's console."""

import functools
import http.server
import json
import threading

import pytest
from selenium.webdriver.common.keys import Keys

from support.client import MIRROR_ALL, Consumer, bodies, declare, depth, drain, exists, numbered, publish
from support.nodes import HOST, sanitized
from support.waiting import eventually, wait_until

NAME = "<b>a/b ü</b>"
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(sanitized(), reason="the HTTP API's own tests cover the node's side")


@pytest.fixture
def ui(lab, chromium):
    """The browser. It leaves the page before the nodes stop."""
    yield chromium
    print(chromium.run("return document.body.innerText"))
    complaints = chromium.complaints()
    chromium.driver.get("about:blank")
    assert complaints == []


def first_column(ui, card=None):
    return [row[0] for row in ui.rows(card)]


def test_declare_publish_browse_purge_and_delete(ui, node, connect):
    channel = connect(node)
    ui.log_in(node)
    ui.press("Queues")
    ui.press("New queue")
    ui.fill(name=NAME)
    ui.add_entry("arguments", "x-lookup-header", "order")
    ui.submit("Declare")
    ui.find("h1", NAME)

    ui.press("Publish")
    ui.fill(payload=MARKUP)
    ui.add_entry("properties", "message_id", NAME)
    ui.submit("Publish")
    publish(channel, NAME, '{"id":12345678901234567890,"<i>":[]}', headers={"order": "7", "big": 2**63 - 1})
    publish(channel, NAME, b"\xff\x00AB")
    ui.press("Messages")
    eventually(lambda: ui.text("pre").split("\n"), [
        MARKUP, "{", '  "id": 12345678901234567890,', '  "<i>": []', "}", f"000000  {'ff 00 41 42':47}  ..AB"])
    assert f"big: {2**63 - 1}" in ui.text()
    assert ui.all("main b, main i, main img") == []

    ui.fill(by="key", value="7" + Keys.ENTER)
    eventually(lambda: len(ui.all("details")), 1)
    assert "12345678901234567890" in ui.text("summary")
    ui.fill(by="message-id", value=NAME + Keys.ENTER)
    eventually(lambda: ui.text("pre"), MARKUP)
    ui.find("summary").click()
    ui.press("Open")
    ui.await_text(MARKUP, "dialog pre")
    ui.press("Close")

    method, _, body = channel.basic_get(NAME, auto_ack=True)
    assert (body.decode(), method.redelivered, method.message_count) == (MARKUP, False, 2)

    ui.press("Purge")
    ui.type(Keys.ENTER)  # The focus starts on Cancel.
    eventually(lambda: ui.text("dialog"), "")
    assert depth(channel, NAME) == 2
    ui.press("Purge")
    ui.submit("Purge")
    assert depth(channel, NAME) == 0
    ui.press("Delete")
    ui.submit("Delete")
    ui.await_text("No queues.")
    assert not exists(channel, NAME)


def test_a_refusal_shows_its_reason_and_keeps_the_form(ui, node, connect):
    channel = connect(node)
    for name in ("taken", ".", "contents"):
        declare(channel, name=name)
    ui.log_in(node)
    ui.visit("queues")
    ui.press("New queue")
    ui.fill(name="taken")
    ui.add_entry("arguments", "x-max-length", "many")
    ui.press("Declare")
    ui.await_text("x-max-length is not a number", "dialog")
    ui.fill(**{"arguments.value": "5"})
    with ui.failing_requests("status of 400"):
        ui.press("Declare")
        ui.await_text("inequivalent arg 'x-max-length'", "dialog")
    assert ui.find("[name=name]").get_property("value") == "taken"
    ui.press("Cancel")

    # A browser would turn the path that purges "." into the one that deletes "contents".
    ui.press(".")
    ui.await_text("cannot address")
    assert ui.all("main button") == []


def test_exchanges_bindings_and_delayed_messages(ui, node, connect):
    channel = connect(node)
    declare(channel, name=NAME)
    ui.log_in(node)
    ui.visit("exchanges")
    ui.press("New exchange")
    ui.fill(name=NAME, type="x-delayed-message")
    ui.submit("Declare")
    ui.press("Add binding")  # The last on the page, which binds another exchange to this one.
    ui.fill(source="amq.direct", key="a/%~ ü")
    ui.submit("Bind")
    ui.find("[data-key=Bindings] header button").click()
    ui.fill(destination=NAME, key="a/%~ ü")
    ui.submit("Bind")
    publish(channel, "a/%~ ü", "now", exchange="amq.direct")
    assert bodies(drain(channel, NAME)) == ["now"]

    ui.press("Publish")
    ui.fill(key="a/%~ ü", payload="later")
    ui.add_entry("headers", "x-delay", "600000")
    ui.submit("Publish")
    ui.await_text("1 pending")
    ui.press("Unbind")
    ui.submit("Unbind")
    eventually(lambda: ui.rows("Bindings from other exchanges"), [])
    assert first_column(ui, "Bindings") == [NAME + "queue"]


def test_a_streams_group_shows_its_lag_and_rewinds(ui, node, connect):
    channel = connect(node)
    ui.log_in(node)
    ui.visit("queues")
    ui.press("New queue")
    ui.fill(name=NAME, type="stream")
    ui.add_entry("arguments", "x-max-age", "1D")
    ui.submit("Declare")
    publish(channel, NAME, *numbered(5))
    group = {"x-consumer-group": NAME, "x-stream-offset": "first"}
    reader = Consumer(channel, NAME, prefetch=10, arguments=group)
    channel.basic_ack(reader.take(5)[-1].tag, multiple=True)
    reader.cancel()
    ui.refresh()
    eventually(lambda: [row[:4] for row in ui.rows("Consumer groups")], [[NAME, "", "5", "0"]])

    ui.press("Rewind")
    ui.fill(kind="offset", offset="3")
    ui.submit("Rewind")
    eventually(lambda: ui.rows("Consumer groups")[0][2:4], ["3", "2"])
    assert bodies(Consumer(channel, NAME, prefetch=10, arguments=group).take_only(2)) == ["3", "4"]


def test_a_shovel_and_a_federation_link_show_no_password(ui, node, connect):
    channel = connect(node)
    publish(channel, declare(channel, name="old"), *numbered(3))
    node.ctl("add_user", "mover", "s3cret")
    node.ctl("set_permissions", "mover", ".*", ".*", ".*")
    uri = node.url(user="mover", password="s3cret")
    ui.log_in(node)
    ui.press("Links")
    ui.press("New shovel")
    ui.fill(name=NAME, **{"src-uri": uri, "src-name": "old", "dest-name": "new"})
    ui.submit("Create")
    ui.await_text("running30")
    assert "s3cret" not in ui.text("body") and depth(channel, "new") == 3
    ui.press("Delete")
    ui.submit("Delete")
    ui.await_text("No shovels.")

    node.set_policy("federate", "^new$", {"federation-upstream": NAME})
    ui.press("Federation")
    ui.press("New upstream")
    ui.fill(name=NAME, uri=uri)
    ui.submit("Create")
    ui.press("Restart")
    ui.submit("Restart")
    assert first_column(ui) == ["new", NAME] and "s3cret" not in ui.text("body")


def test_a_failover_a_move_and_a_lost_majority(ui, trio, connect):
    first, second, third = trio
    ui.log_in(third)
    ui.await_text("All nodes are up.")
    ui.visit("policies")
    ui.press("New policy")
    ui.fill(name=NAME, pattern="ü")
    ui.add_entry("definition", "ha-mode", "all")
    ui.submit("Save")
    channel = connect(first)
    publish(channel, declare(channel, name=NAME), *numbered(3))
    declare(channel, name="unmirrored")
    ui.visit("cluster", query="?name=%C3%BC")
    eventually(ui.rows, [[NAME, "master", "slave", "slave", "3"]])

    first.kill()
    ui.await_text(f"{first.name} is down.")
    eventually(lambda: sorted(ui.rows()[0][2:]), ["3", "master", "slave"])
    assert "2 of 3" in ui.text(".ring")
    eventually(lambda: ui.text(".notice a"), "unmirrored")

    heir, other = (second, third) if ui.rows()[0][2] == "master" else (third, second)
    ui.press(NAME)
    ui.press("Move")
    ui.submit("Move")
    eventually(lambda: ui.rows("Copies"), [[other.name, "master"], [heir.name, "slave"]])

    second.kill()
    ui.visit("cluster")
    ui.await_text("No majority.")
    ui.driver.get("about:blank")
    third.kill()  # A clean stop would wait in vain to hand over.


def test_a_slave_that_is_behind_and_an_alarm(ui, lab, connect):
    first, second = lab.cluster(2)
    channel = connect(first)
    publish(channel, declare(channel, name=NAME), *numbered(4))
    first.set_policy("ha", ".", MIRROR_ALL | {"ha-sync-mode": "manual"})
    ui.log_in(second)
    ui.await_text("slave, behind4 to fetch")
    ui.press(NAME)
    ui.press("Synchronise")
    ui.submit("Synchronise")
    eventually(lambda: ui.rows("Copies"), [[first.name, "master"], [second.name, "slave"]])

    first.ctl("set_vm_memory_high_watermark", "absolute", "1")
    ui.press("Cluster")
    ui.await_text(f"{first.name} has a memory alarm.")
    assert "All nodes are up." not in ui.text()


def test_lists_by_keyboard_through_refreshes(ui, node, connect):
    channel = connect(node)
    names = [declare(channel, name=f"q{n:02}", durable=False) for n in range(60)]
    ui.log_in(node)
    ui.type("gq")
    eventually(lambda: first_column(ui), names[:50])
    ui.press("Next")
    eventually(lambda: first_column(ui), names[50:])
    ui.type("/", "q1")
    eventually(lambda: first_column(ui), names[10:20])

    publish(channel, "q15", "one")
    ui.press("Ready")
    eventually(lambda: first_column(ui)[0], "q15")
    ui.type("j")
    ui.run("getSelection().selectAllChildren(document.activeElement)")
    publish(channel, "q17", "one", "two")
    ui.refresh()
    eventually(lambda: first_column(ui)[:2], ["q17", "q15"])
    assert ui.run("return [document.activeElement.text, String(getSelection())]") == ["q15", "q15"]

    ui.type("n")
    ui.type("half")
    publish(channel, "q11", *numbered(3))
    ui.refresh()
    eventually(lambda: first_column(ui)[0], "q11")
    ui.type("-typed", Keys.ENTER)
    ui.find("h1", "half-typed")

    ui.type("s")
    ui.type("amq.top", Keys.ENTER)
    ui.find("h1", "amq.topic")


def test_connections_show_their_consumers_and_close(ui, node, connect):
    channel = connect(node, client_properties={"connection_name": MARKUP})
    Consumer(channel, declare(channel, name=NAME), consumer_tag=MARKUP)
    ui.log_in(node)
    ui.visit("consumers")
    eventually(lambda: [row[:2] for row in ui.rows()], [[NAME, MARKUP]])
    ui.press("Channels")
    ui.await_text("confirms")
    ui.find("td a").click()
    ui.await_text(f"connection_name: {MARKUP}")
    assert first_column(ui, "Consumers") == [NAME]
    ui.press("Close")
    ui.submit("Close connection")
    ui.await_text("No connections.")


def test_users_virtual_hosts_and_definitions(ui, node, connect):
    ui.log_in(node)
    ui.press("Virtual hosts")
    ui.press("New virtual host")
    ui.fill(name=NAME)
    ui.submit("Create")
    ui.press("Users")
    ui.press("New user")
    ui.fill(name=NAME, password="sécret", again="sécret")
    ui.submit("Save")
    ui.press("Set permissions")
    ui.fill(vhost=NAME, configure="^mine")
    ui.submit("Save")
    ui.find(".heading button", "Edit").click()
    ui.find("[value=management]").click()
    ui.submit("Save")
    declare(connect(node, NAME, NAME, "sécret"), name="mine")

    ui.press("Definitions")
    ui.press("Export")
    exported = wait_until(lambda: next(ui.downloads.glob("*.json"), None), "the download")
    assert [queue["name"] for queue in json.loads(exported.read_text())["queues"]] == ["mine"]
    ui.visit("vhosts", NAME)
    ui.press("Delete")
    ui.fill(typed=NAME)
    ui.submit("Delete")
    eventually(lambda: first_column(ui), ["/"])
    ui.press("Definitions")
    ui.press("Import")
    ui.find("[name=file]").send_keys(str(exported))
    ui.submit("Import")

    ui.press("Log out")
    ui.find("button", "Log in")
    ui.log_in(node, NAME, "sécret")
    assert ui.text("aside nav a").split() == ["Cluster", "Queues", "Exchanges", "Connections"]
    assert first_column(ui) == ["mine"]
    ui.visit("users")
    ui.await_text("needs the tag administrator")


def test_the_login_ends_and_the_node_goes_away(ui, node):
    ui.open(node)
    with ui.failing_requests("status of 401"):
        ui.fill(username="guest", password="wrong" + Keys.ENTER)
        ui.await_text("The user name or the password is wrong.")
    ui.log_in(node)
    cookies = ui.driver.execute_cdp_cmd("Storage.getCookies", {})
    assert cookies["cookies"] and all(cookie["httpOnly"] for cookie in cookies["cookies"])
    ui.press("Log out")
    ui.find("button", "Log in")
    ui.driver.execute_cdp_cmd("Storage.setCookies", cookies)
    ui.log_in(node)  # The old cookie is worth nothing, so the form is there.

    with ui.failing_requests("net::ERR_|status of 503"):
        node.stop()
        ui.await_text("The node does not answer.", ".trouble")
        assert ui.text("h1") == "Cluster"
        node.start()
        ui.await_text("Your login has ended.")


def test_another_site_can_neither_act_nor_read_nor_frame(ui, node, connect, tmp_path):
    channel = connect(node)
    declare(channel, name="q")
    ui.log_in(node)
    target = ui.base + "api/exchanges/%2F/amq.default/publish"
    body = json.dumps({"routing_key": "q", "payload": "forged", "payload_encoding": "string", "properties": {}})
    attempt = """
        const [url, options, done] = arguments;
        fetch(url, {credentials: "include", ...options}).then(reply => done(reply.status), () => done("refused"));
    """
    post = {"method": "POST", "body": body}
    marked = post | {"headers": {"X-Requested-With": "warren-ui", "Content-Type": "application/json"}}
    assert ui.driver.execute_async_script(attempt, target, marked) == 200
    assert bodies(drain(channel, "q")) == ["forged"]

    # Another port is the hardest case: the browser counts it as the same site, and sends the cookie.
    (tmp_path / "index.html").write_text(f"<link rel=icon href=data:,><iframe src='{ui.base}'></iframe>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        ui.driver.get(f"http://{HOST}:{site.server_port}/")
        site.shutdown()
    ui.driver.execute_async_script(attempt, target, post | {"mode": "no-cors"})
    assert ui.driver.execute_async_script(attempt, target, marked) == "refused"
    assert ui.driver.execute_async_script(attempt, ui.base + "api/whoami", {}) == "refused"
    assert depth(channel, "q") == 0
    assert any("frame-ancestors" in message for message in ui.complaints())
