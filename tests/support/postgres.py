"""A real PostgreSQL server, and PgBouncer in front of it."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import tools
from tests.support.environment import child_environment, store_name
from tests.support.process import Process, Service, free_port

USER = "agentfn"
# Neither program runs as root.
_ACCOUNT = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid} if os.geteuid() == 0 else {}


class _Database(Service):
    """`url` reaches it, with a password, as a user who may do anything."""

    def __init__(self, password):
        self.password, self.port = password, free_port()
        self.url = f"postgresql://{USER}:{password}@127.0.0.1:{self.port}/postgres"
        self._files = tempfile.TemporaryDirectory(prefix="agentfn-")
        self._folder = Path(self._files.name)
        if _ACCOUNT:
            shutil.chown(self._folder, **_ACCOUNT)

    def store_env(self):
        """The settings for a new store. Its table and queue do not exist yet."""
        return {"DATABASE_URL": self.url, "AGENTFN_STORE": f"postgres:{store_name()}"}

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _launch(self, *command):
        self.process = Process(command, cwd=self._folder, **_ACCOUNT)
        self.process.wait_for(self._answers, f"{command[0].name} to answer")

    def _answers(self):
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False


class Postgres(_Database):
    def __init__(self):
        super().__init__(secrets.token_hex())
        self._programs = tools.postgres()
        (self._folder / "password").write_text(self.password)
        command = [self._programs / "initdb", "data", "--no-sync", "--username", USER, "--pwfile", "password"]
        # Like most servers, it sorts text for people and not as ASCII.
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        subprocess.run(
            command, cwd=self._folder, env=child_environment(), check=True, stdout=subprocess.PIPE, **_ACCOUNT
        )
        self.start()

    def start(self):
        # Without fsync it still survives its own crash, though not the machine's.
        self._launch(self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F")

    def crash(self):
        """End every server process at once. The next start recovers from the write-ahead log."""
        self.process.process.send_signal(signal.SIGQUIT)
        self.process.process.wait()

    def stop(self):
        self.crash()
        self._files.cleanup()


class PgBouncer(_Database):
    """In transaction mode, with two server connections that take turns, so that no client keeps its own."""

    def __init__(self, postgres):
        super().__init__(postgres.password)
        (self._folder / "users").write_text(f'"{USER}" "{self.password}"\n')
        lines = [
            *("[databases]", f"postgres = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"),
            *("listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="),
            *("auth_type = scram-sha-256", "auth_file = users"),
            *("pool_mode = transaction", "default_pool_size = 2", "server_round_robin = 1"),
        ]
        (self._folder / "pgbouncer.ini").write_text("\n".join(lines))
        self._launch(tools.pgbouncer(), "pgbouncer.ini")

    def stop(self):
        self.process.kill()
        self._files.cleanup()
