"""A private PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.harness import free_port


class Postgres:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="rifl-postgres-"))
        self.port = free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)

    @staticmethod
    def programs():
        """The folder that holds `initdb`, or None."""
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        return found and Path(found).parent

    def __enter__(self):
        self._run("initdb", "--username=rifl", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self._control("start")
        return self

    def __exit__(self, *_):
        self._control("stop")
        shutil.rmtree(self.folder)

    def crash_and_restart(self):
        self._control("restart")

    def new_database(self):
        name = f"rifl_{uuid.uuid4().hex}"
        server = f"postgresql://rifl@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", action, "--wait", "--mode=immediate", "-o", options, "-l", self.folder / "log")

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL)
