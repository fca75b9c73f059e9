"""The embedded server lives as long as some command needs it, wherever the project is."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from harness import wait_until

from martetl.db.postgresql.embedded import Embedded
from martetl.errors import AlreadyRunningError, ConfigError, DatabaseError


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def root(home):
    """A project with a path too long for a socket, under a private folder. The tests share its cluster."""
    root = home / ("deep " * 20) / ("it's é " * 20)
    root.mkdir(parents=True, exist_ok=True)
    yield root
    Embedded(root).stop()


def test_commands_that_start_together_share_one_server(root):
    commands = [Embedded(root) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        [url] = set(pool.map(Embedded.acquire, commands))
    for command in commands:
        assert ask(url, "SELECT 1") == 1
        command.release()
    assert Embedded(root).url() is None


def test_it_is_private_and_keeps_its_data(home, root):
    server = Embedded(root)
    url = server.acquire()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE t AS SELECT upper('é')")
    assert ask(url, "SHOW listen_addresses") == ""
    sockets = Path(ask(url, "SHOW unix_socket_directories"))
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in (home, sockets)] == [0o700, 0o700]
    server.release()
    assert not sockets.exists()
    assert ask(server.start(), "TABLE t") == "É"


def test_a_kept_server_outlives_commands(root):
    url = Embedded(root).start()
    command = Embedded(root)
    assert command.acquire() == url
    command.release()
    assert command.url() == url


def test_stop_spares_a_running_command(root):
    Embedded(root).start()
    command = Embedded(root)
    url = command.acquire()
    with pytest.raises(AlreadyRunningError):
        Embedded(root).stop()
    assert ask(url, "SELECT 1") == 1
    command.release()
    assert command.url() is None


def test_the_next_command_cleans_up_after_a_killed_one(root):
    script = (
        "import os, pathlib, sys; from martetl.db.postgresql.embedded import Embedded;"
        "server = Embedded(pathlib.Path(sys.argv[1])); server.acquire(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.call([sys.executable, "-c", script, root]) == -9
    command = Embedded(root)
    assert command.url() == command.acquire()
    command.release()
    assert command.url() is None


def test_a_killed_server_recovers_and_is_no_longer_kept(root):
    command = Embedded(root)
    command.start()
    os.kill(int((root / ".martetl/postgresql/data/postmaster.pid").read_text().split()[0]), 9)
    wait_until(lambda: command.url() is None)
    assert ask(command.acquire(), "SELECT 1") == 1
    command.release()
    assert command.url() is None


def test_a_copy_of_a_running_project_gets_its_own_server(root, tmp_path):
    original = Embedded(root).start()
    shutil.copytree(root, tmp_path / "copy")
    copy = Embedded(tmp_path / "copy")
    assert copy.url() is None
    assert copy.acquire() != original
    copy.release()
    assert ask(original, "SELECT 1") == 1


def test_a_failed_start_says_why(root):
    Embedded(root).start()
    Embedded(root).stop()
    for name, text, error, words in [
        ("postgresql.auto.conf", "nonsense = 1", DatabaseError, "nonsense"),
        ("PG_VERSION", "99", ConfigError, "made by PostgreSQL 99"),
    ]:
        file = root / ".martetl/postgresql/data" / name
        before = file.read_text()
        file.write_text(text)
        with pytest.raises(error, match=words):
            Embedded(root).acquire()
        file.write_text(before)
