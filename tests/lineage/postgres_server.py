"""A real PostgreSQL server on 127.0.0.1, with its data in a temporary folder."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.lineage.processes import free_port, running, wait_until
from tests.programs import conda_forge

PACKAGE = "postgresql=17"


class Postgres:
    def __init__(self, root_url):
        self._root_url = root_url

    def answers(self):
        try:
            psycopg.connect(f"{self._root_url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        """Returns its URL."""
        name = f"lineage_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._root_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._root_url}/{name}"


@contextmanager
def postgres_server(*, durable=False, **given):
    """`durable` waits for the disk at each commit, as production does. `given` has other settings of the server."""
    home = conda_forge("postgresql", PACKAGE)
    password, port = secrets.token_hex(16), free_port()
    with tempfile.TemporaryDirectory(prefix="lakedrop-postgres-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "password").write_text(password)
        account = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            if subprocess.run(["test", "-x", home / "bin" / "postgres"], cwd=folder, **account).returncode:
                home = _install_for_all(folder / "programs")
        options = {"cwd": folder, "env": {"PATH": os.defpath, "TZ": "GMT"}, **account}
        initdb = [home / "bin" / "initdb", "--pgdata=data", "--username=lakedrop", "--pwfile=password", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        settings = {"listen_addresses": "127.0.0.1", "port": port, "unix_socket_directories": "", "fsync": durable}
        settings |= given
        command = [home / "bin" / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        server = Postgres(f"postgresql://lakedrop:{password}@127.0.0.1:{port}")
        with running(command, folder / "log", stop_with=signal.SIGQUIT, **options) as process:
            wait_until(server.answers, process, folder / "log")
            yield server


def _install_for_all(target):
    """For a checkout that other users cannot enter, such as one in root's home."""
    # A copy would not do: the programs look for their files where they were installed.
    conda_forge(target, PACKAGE)
    subprocess.run(["chmod", "-R", "a+rX", target], check=True)
    return target
