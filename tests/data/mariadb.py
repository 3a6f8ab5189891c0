"""A private MariaDB server on loopback."""

import getpass
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import pymysql

from tests.harness import free_port


@contextmanager
def mariadb(folder):
    """Yields a function that makes a database, and gives its URL and a connection."""
    port = free_port()
    options = [
        "--no-defaults",
        f"--datadir={folder}",
        f"--user={getpass.getuser()}",
        "--innodb-log-file-size=4M",
    ]
    install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(install, check=True, capture_output=True)
    address = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]

    def new_database():
        connection = pymysql.connect(host="127.0.0.1", port=port, user="root")
        connection.query(f"CREATE DATABASE {(name := f'rifl_{uuid.uuid4().hex}')} CHARACTER SET utf8mb4")
        connection.select_db(name)
        return f"mysql://root@127.0.0.1:{port}/{name}", connection

    with subprocess.Popen(["mariadbd", *options, *address], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(pymysql.OperationalError):
                    new_database()[1].close()
                    break
                time.sleep(0.05)
            yield new_database
        finally:
            server.kill()
