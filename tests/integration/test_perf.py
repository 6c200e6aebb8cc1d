"""warren-perf: its workloads, its check, and what it says when something is wrong."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import threading

import pytest
from support.client import declare, depth, publish
from support.far import self_signed
from support.nodes import BUILD, DIES_WITH_US, HOST, ROOT, run
from support.waiting import PATIENCE_S, eventually, wait_until

PERF = BUILD / "warren-perf"
LOSS, USAGE, UNAVAILABLE = 1, 64, 69
FAULTLESS = {"lost": 0, "duplicated": 0, "out_of_order": 0, "damaged": 0}


def perf(url, flags, status=0):
    done = run(PERF, "--uri", url, "--json", "--quiet", *flags.split())
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def refusal(status, *flags):
    done = run(PERF, *flags)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


def expect(summary, **counts):
    assert {name: summary[name] for name in counts} == counts


@contextlib.contextmanager
def running(url, flags):
    """A warren-perf that has connected."""
    with subprocess.Popen([*DIES_WITH_US, PERF, "--uri", url, "--json", *flags.split()], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline().startswith("Connected to ")
            yield process
        finally:
            process.kill()


def finish(process, status):
    output, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, output + errors
    return json.loads(output)


@pytest.fixture
def url(local):
    return local.url


@pytest.mark.parametrize("flags, sent, received", [
    ("-a", 300, 300),
    ("-s 1k -f persistent -f mandatory -c 20 -q 10", 300, 300),
    ("-s 16,1k,300k --headers 30", 300, 300),
    ("-x 3 -y 2 --queues 7 -c 5", 900, 900),
    ("-x 5 -y 7 --queues 2 -q 1", 1500, 1500),
    ("-t fanout --queues 4 -y 3 -x 2", 600, 2400),
    ("-t direct --queues 3 --bindings 4", 300, 300),
    ("-t topic --queues 12 --bindings 12", 300, 300),
    ("-t headers --queues 3 --bindings 4", 300, 300),
    ("-t x-consistent-hash --queues 20 -x 2 -y 3", 600, 600),
    ("--delay 20 -c 50", 300, 300),
    ("--delay 1 --delay-spread 200 -t fanout --queues 2", 300, 600),
    ("-e amq.topic -t topic -k a.b", 300, 300),
    ("--priorities 5 --queues 2 --backlog -c 100", 300, 300),
    ("-A 7 -q 7", 300, 300),
    ("--shuffle-acks 40 -q 40 --nack-percent 50", 300, 300),
    ("--nack --requeue false", 300, 300),
    ("-m 7 -n 11 -q 11 -x 2 --in-flight 14 -r 5000", 600, 600),
    ("--polling --queues 3 -y 2", 300, 300),
    ("--dead-letter-ttl 1 -t direct", 300, 300),
    ("--reply -x 2 -y 2 --in-flight 1", 600, 600),
    ("-r 3000 -x 2 --idle-connections 40", 600, 600),
])
def test_workload_arrives_whole_and_leaves_nothing_behind(local, url, flags, sent, received):
    summary = perf(url, f"-C 300 {flags}")
    expect(summary, sent=sent, received=received, foreign=0, error=None, **FAULTLESS)
    assert summary["confirmed"] == (sent if "-c " in flags or "-m " in flags else 0)
    assert (summary["requeued"] > 0) == ("--nack-percent" in flags)
    points = list(summary["latency_us"].values())
    assert points == sorted(points) and 0 < points[-1] <= 1.01e6 * summary["seconds"]
    assert "perf-" not in local.ctl("list_queues", "name") + local.ctl("list_exchanges", "name")


@pytest.mark.parametrize("flags", ["", "-A 7", "--shuffle-acks 7", "-n 7", "--polling"])
def test_every_message_is_settled_by_the_end(local, url, flags):
    perf(url, f"-C 100 -u kept {flags}")
    assert depth(local.channel(), "kept") == 0


@pytest.mark.parametrize("what", ["connections", "channels", "queues"])
def test_churn_counts_cycles(local, url, what):
    expect(perf(url, f"--churn {what} -x 2 -C 10"), sent=20, received=20, lost=None)
    assert "perf-" not in local.ctl("list_queues", "name")


def test_messages_have_the_size_and_properties_asked_for(local, url):
    perf(url, "-y 0 -C 1 -c 1 -u kept -s 2k -f persistent --headers 2 -mp priority=3,appId=me,n=5,on=true,s=x")
    _, properties, body = local.channel().basic_get("kept")
    assert (len(body), properties.delivery_mode, properties.priority, properties.app_id) == (2048, 2, 3, "me")
    assert properties.headers == {"n": 5, "on": True, "s": "x", "header-0": "some value", "header-1": "some value"}


def test_one_run_can_fill_queues_and_another_drain_them(local, url):
    ch = local.channel()
    expect(perf(url, "-y 0 -C 90 -c 10 -qp q%dx -qpf 4 -qpt 6"), confirmed=90, lost=None)
    assert [depth(ch, name) for name in ("q4x", "q5x", "q6x")] == [30, 30, 30]
    expect(perf(url, "-x 0 -D 20 -p -u q5x"), received=20, foreign=20, latency_us=None)
    eventually(lambda: depth(ch, "q5x"), 10)


def test_messages_of_others_do_not_count_towards_the_check(local, url):
    ch = local.channel()
    queue = declare(ch)
    publish(ch, queue, "", "short", "long enough to hold a stamp")
    expect(perf(url, f"-C 5 -u {queue}"), received=8, foreign=3, **FAULTLESS)


def test_rate_holds_producers_back(url):
    assert perf(url, "-C 101 -r 500")["seconds"] >= 0.2


def test_confirmed_messages_that_never_arrive_are_lost(url):
    flags = "-C 100 -c 10 --backlog -qa x-max-length=10 --timeout 2"
    expect(perf(url, flags, LOSS), confirmed=100, received=10, lost=90)


def test_refused_messages_are_not_lost(url):
    full = "-C 100 -c 1 --queues 2 --backlog -qa x-max-length=10,x-overflow=reject-publish"
    expect(perf(url, full), confirmed=20, nacked=80, received=20, **FAULTLESS)
    expect(perf(url, "-C 100 -c 10 -f mandatory -k nowhere"), returned=100, received=0, **FAULTLESS)


@pytest.mark.parametrize("tamper, status, faults", [
    (lambda a, b, c: [a, b, c], 0, {}),
    (lambda a, b, c: [a, a, b, c], 0, {"duplicated": 1}),
    (lambda a, b, c: [b, a, c], 0, {"out_of_order": 1}),
    (lambda a, b, c: [a, a, c], LOSS, {"duplicated": 1, "lost": 1}),
    (lambda a, b, c: [a, b[:-1], c], LOSS, {"damaged": 1, "lost": 1}),
    (lambda a, b, c: [a, b[:-1] + bytes([b[-1] ^ 1]), b, c], LOSS, {"damaged": 1}),
], ids=["faithful", "repeat", "swap", "replace", "cut", "flip"])
def test_check_sees_what_a_relay_did(local, url, tamper, status, faults):
    ch = local.channel()
    source, target = declare(ch), declare(ch)
    with running(url, f"-C 3 -s 100 -p -k {source} -u {target} --timeout {3 if 'lost' in faults else 30}") as process:
        bodies = [wait_until(lambda: ch.basic_get(source, auto_ack=True)[2], "a message") for _ in range(3)]
        for body in tamper(*bodies):
            ch.basic_publish("", target, body)
        expect(finish(process, status), **FAULTLESS | faults)


def test_interrupt_ends_publishing_and_still_checks(url):
    with running(url, "-c 10 -r 2000") as process:
        process.stderr.readline()
        assert process.stderr.readline().split()[1] == "s"
        process.send_signal(signal.SIGINT)
        summary = finish(process, 0)
    assert summary["sent"] > 0
    expect(summary, received=summary["sent"], confirmed=summary["sent"], **FAULTLESS)


def test_text_summary(url):
    output = run(PERF, "-h", url, "-C", "1500", "--confirm=100").stdout
    assert "1,500 confirmed" in output and "p99" in output
    assert output.endswith("0 lost, 0 duplicated, 0 out of order, 0 damaged\n")


def test_broker_refusals_are_quoted(local, url):
    assert "403 ACCESS_REFUSED" in refusal(UNAVAILABLE, "-h", local.node.url(local.vhost, password="wrong"))
    assert "404 NOT_FOUND" in refusal(UNAVAILABLE, "-h", url, "-p", "-u", "absent")


def test_producers_and_consumers_use_their_own_nodes(trio):
    with running(trio[0].url(), f"-r 100 -x 2 --producer-uris {trio[1].url()} --consumer-uris {trio[2].url()}"):
        eventually(lambda: sorted(row["node"] for row in trio[0].ctl_json("list_connections", "node")),
                   [trio[1].name, trio[1].name, trio[2].name])


@pytest.mark.parametrize("fault, text", [("kill", "lost the connection"), ("pause", "has not answered for 2 s")])
def test_broker_that_dies_or_hangs_fails_the_run(node, fault, text):
    with running(node.url(), "-c 10 -r 1000 -u kept --timeout 2") as process:
        getattr(node, fault)()
        summary = finish(process, UNAVAILABLE)
    assert text in summary["error"] and summary["lost"] is None


def test_tls_verifies_the_broker(lab):
    port, (pem, key) = lab.port(), self_signed(lab.dir)
    lab.node({"listeners.ssl.default": port, "ssl_options.certfile": pem, "ssl_options.keyfile": key,
              "ssl_options.cacertfile": pem, "ssl_options.verify": "verify_peer", "ssl_cert_login_from": "common_name",
              "auth_mechanisms.1": "PLAIN", "auth_mechanisms.2": "EXTERNAL"})
    secure = f"amqps://{HOST}:{port}"
    expect(perf(secure, f"-C 50 -s 100k --tls-ca {pem}"), received=50, **FAULTLESS)
    expect(perf(secure, "-C 1 --tls-insecure"), received=1)
    by_certificate = f"-C 1 --tls-ca {pem} --tls-cert {pem} --tls-key {key} --sasl-external"
    expect(perf(f"amqps://no:no@{HOST}:{port}", by_certificate), received=1)
    assert "self-signed certificate" in refusal(UNAVAILABLE, "-h", secure)
    assert "hostname mismatch" in refusal(UNAVAILABLE, "-h", f"amqps://localhost:{port}", "--tls-ca", pem)


@pytest.mark.parametrize("answer, text", [
    (None, "cannot connect: Connection refused"),
    (b"", "has not answered for 1 s"),
    (b"HTTP/1.1 400 Bad Request\r\n\r\n", "not an AMQP 0-9-1 port"),
    (b"\1\0\0\0\0\0\4\0\x0a\0\x0a\xce", "malformed"),
    (b"\1\0\0\xff\xff\xff\xff", "malformed"),
])
def test_port_that_is_no_broker(answer, text):
    with socket.socket() as server, contextlib.ExitStack() as cleanup:
        server.bind((HOST, 0))
        server.settimeout(PATIENCE_S)
        if answer is not None:
            server.listen()
            thread = threading.Thread(target=lambda: cleanup.enter_context(server.accept()[0]).sendall(answer))
            thread.start()
        timeout = 1 if answer == b"" else PATIENCE_S
        assert text in refusal(UNAVAILABLE, "-h", f"amqp://{HOST}:{server.getsockname()[1]}", "--timeout", timeout)


@pytest.mark.parametrize("flags, text", [
    ("--prodcers 2", "did you mean --producers?"),
    ("amqp://host", "goes after --uri"),
    ("-x", "--producers needs a value"),
    ("-x -1", "--producers: '-1' is not a whole number"),
    ("-q 65536", "from 0 to 65535"),
    ("--json=yes", "takes no value"),
    ("-s 1k,15", "'15' is not a size"),
    ("-t round", "not one of direct, fanout, topic, headers"),
    ("-qa x-max-length", "not KEY=VALUE"),
    ("-mp priority=256", "priority takes 0 to 255"),
    ("-h http://host", "starts with amqp://"),
    ("-h amqp://u:secret@host:0", "the port must be"),
    ("-h amqp://u:secret%@host", "the password has a bad escape"),
    ("-h amqp://[::1", "IPv6"),
    ("-c 1 -m 1", "both --confirm and --ptxsize"),
    ("-A 10 -q 5", "prefetch is smaller"),
    ("-m 10 -x 2 --in-flight 19", "fill a transaction"),
    ("-qp q", "needs %d"),
    ("-qp q%d -qpf 5 -qpt 2", "must span"),
    ("--backlog", "needs --pmessages or --time"),
    ("-y 0 --in-flight 5", "--in-flight needs"),
    ("-t topic --queues 2000 --bindings 2000", "too many combinations"),
    ("--tls-insecure", "need an amqps:// URI"),
])
def test_bad_flags_are_named(flags, text):
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        line = refusal(USAGE, "-h", f"amqp://{HOST}:{unused.getsockname()[1]}", *flags.split())
    assert text in line and "secret" not in line


def test_manual_names_every_flag():
    manual = (ROOT / "docs/perf-tool.md").read_text()
    flags = set(re.findall(r"--[a-z-]+", run(PERF, "-h").stdout))
    assert len(flags) > 40 and not flags - set(re.findall(r"--[a-z-]+", manual))
