"""What `make install` and `make deb` deliver, and the service's side of systemd."""

import os
import re
import shutil
import socket

import pytest
from support.nodes import BUILD, ROOT, run
from support.waiting import PATIENCE_S, eventually

PRIVATE = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]

# Runs in namespaces of its own, on a copy of the system that has no checkout and no systemd.
PACKAGE_LIFE = r"""
set -eu
ip link set lo up
mount -t tmpfs none layers
for top in etc usr var; do
    mkdir layers/$top layers/$top.work
    mount -t overlay none /$top -o lowerdir=/$top,upperdir=$PWD/layers/$top,workdir=$PWD/layers/$top.work
done
mount -t tmpfs none "$1"
mount -t tmpfs none /run
dpkg --no-triggers --install warren_*.deb >/dev/null
test -L /etc/systemd/system/multi-user.target.wants/warren.service
setpriv --reuid nobody warren --check >/dev/null
echo 'cluster_name = packaged' >/etc/warren/conf.d/10-name.conf
serve() {
    number=$1 && shift
    HOME=/var/lib/warren XDG_DATA_HOME=/var/lib setpriv --reuid warren --regid warren --clear-groups /usr/bin/warren \
        --name n$number@127.0.0.1 --port 567$number --cluster-port 2567$number --http-port 1567$number "$@" &
    warrenctl -q --node 127.0.0.1:2567$number await_startup
}
serve 2
serve 3 --join 127.0.0.1:25672
serve 4 --join 127.0.0.1:25672
warrenctl -q await_online_nodes 3
warren-perf --uri amqp://127.0.0.1:5674 -u kept -y 0 -C 7 -c 7 -f persistent >/dev/null
warrenctl cluster_status
warrenctl -s list_queues
for number in 4 3 2; do warrenctl -q --node 127.0.0.1:2567$number stop; done
wait
dpkg --no-triggers --purge warren
test ! -e /usr/bin/warren
test ! -e /etc/warren/cluster.conf
stat -c '%U %a %n' /var/lib/warren/.warren.cookie /var/lib/warren/n4/messages
"""


def succeed(*argv, **options):
    done = run(*argv, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def make(*args):
    """Takes the programs as they are, since other tests are running them."""
    succeed("make", "-s", "-C", ROOT, "--old-file", "all", f"BUILD={BUILD}", "DPKG_DEB_COMPRESSOR_TYPE=none", *args)


def files_in(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir())


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Has a space in it."""
    stage = tmp_path_factory.mktemp("stage") / "a b"
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/w")
    return stage / "opt/w"


def completions(prefix, line):
    script = '. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _warrenctl "$1"; echo "${COMPREPLY[@]}"'
    return succeed("bash", "-c", script, "-", prefix / "share/bash-completion/completions/warrenctl",
                   prefix / "bin/warrenctl", *line.split(" ")).stdout.split()


def test_the_manual_pages_cover_every_command_flag_and_setting(prefix):
    def page(name):
        done = succeed("man", "--warnings", "-M", prefix / "share/man", name, env=os.environ | {"MANWIDTH": "200"})
        assert done.stderr == ""
        return done.stdout

    for name, expected in [
        ("warrenctl", completions(prefix, "") + ["--formatter", "synchronised_slave_pids"]),
        ("warren", ["--join HOST:PORT"]),
        ("warren-perf", ["--uri"]),
        ("warren-cluster.conf", ["heartbeat = 60", "load_definitions"]),
    ]:
        text = page(name)
        assert [words for words in expected if words not in text] == []


def test_the_shells_complete_commands_options_and_columns(prefix):
    assert completions(prefix, "-p list_users list_user_p") == ["list_user_permissions"]
    assert completions(prefix, "help clear_pas") == ["clear_password"]
    assert completions(prefix, "set_policy --pri") == ["--priority"]
    assert completions(prefix, "list_exchanges name du") == ["durable"]
    assert completions(prefix, "status --formatter j") == ["json"]
    script = 'compadd() { print $choices }; service=warrenctl; words=("$2" list_ex); CURRENT=2; f() { . "$1" }; f "$1"'
    assert succeed("zsh", "-fc", script, "-", prefix / "share/zsh/site-functions/_warren",
                   prefix / "bin/warrenctl").stdout == "list_exchanges\n"


def test_uninstall_leaves_only_what_was_there_before(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/other").touch()
    make("install", f"PREFIX={tmp_path}")
    unit = tmp_path / "lib/systemd/system/warren.service"
    assert f"ExecStart={tmp_path}/bin/warren\n" in unit.read_text()
    make("uninstall", f"PREFIX={tmp_path}")
    assert files_in(tmp_path) == ["bin/other"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_finds_the_unit_valid_and_well_confined(prefix, tmp_path):
    unit = tmp_path / "warren.service"
    unit.write_text((prefix / "lib/systemd/system/warren.service").read_text().replace("/opt/w/bin", str(BUILD)))
    assert "warren.service" not in succeed("systemd-analyze", "verify", "--man=no", unit).stderr
    succeed("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


@pytest.mark.parametrize("abstract", [False, True])
def test_a_node_reports_readiness_once_it_takes_clients(lab, abstract):
    seed = lab.node(start=False)
    node = lab.node(flags=["--join", seed.address], start=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + str(lab.dir / "notify"))
        node.env["NOTIFY_SOCKET"] = "@" * abstract + str(lab.dir / "notify")
        node.start(wait=False)
        eventually(lambda: node.try_ctl("is_booting").stdout, "The node is starting\n")
        with pytest.raises(BlockingIOError):
            manager.recv(100, socket.MSG_DONTWAIT)
        seed.start()
        manager.settimeout(PATIENCE_S)
        assert manager.recv(100) == b"READY=1"
        assert node.greets()
        node.stop()
        assert manager.recv(100) == b"STOPPING=1"


def test_the_package_forms_a_cluster_without_the_checkout_and_a_purge_keeps_the_data(lab):
    if run(*PRIVATE, "true").returncode or run("getent", "passwd", "warren").returncode == 0:
        pytest.skip("needs root, on a machine that does not run Warren as a service")
    make("deb", f"DESTDIR={lab.dir}")
    (lab.dir / "layers").mkdir()
    done = succeed(*PRIVATE, "sh", "-c", PACKAGE_LIFE, "-", ROOT, cwd=lab.dir,
                   env={"PATH": "/usr/sbin:/usr/bin", "HOME": str(lab.dir)})
    assert "Cluster name: packaged\n" in done.stdout
    assert re.findall(r"^(n\d)@\S+ +\d+ +disk +running", done.stdout, re.MULTILINE) == ["n2", "n3", "n4"]
    assert "\nkept\t7\n" in done.stdout
    assert "are kept in /var/lib/warren" in done.stdout
    assert done.stdout.endswith("warren 600 /var/lib/warren/.warren.cookie\nwarren 700 /var/lib/warren/n4/messages\n")
