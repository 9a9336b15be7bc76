"""Three replicas on a PostgreSQL of their own."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import Daemon, free_address, run, wait_until


class Postgres:
    def __init__(self, directory):
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self._directory = directory
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(directory, "nobody")
        self._port = free_address().split(":")[1]
        (directory / "password").write_text("s3cret-word")
        self.url = f"postgresql://dimkey:s3cret-word@127.0.0.1:{self._port}/postgres"
        flags = "-D data -U dimkey --auth=md5 --pwfile password --no-sync --locale=C -E UTF8"
        run(self._programs / "initdb", *flags.split(), cwd=directory, **self._user)

    def start(self):
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", self._port, "-k", "", "-c", "fsync=off"]
        log = self._directory / "log"
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *flags],
                cwd=self._directory,
                stderr=file,
                **self._user,
            )
        wait_until(lambda: "ready to accept connections" in log.read_text())

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def three_replicas():
    """Gives PostgreSQL, the replicas, and their addresses as a client takes them."""
    with ExitStack() as stack:
        directories = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(4)]
        postgres = Postgres(directories.pop())
        postgres.start()
        stack.callback(postgres.crash)
        flags = "--postgres", postgres.url, "--postgres-timeout", "2"
        daemons = [stack.enter_context(Daemon(own, *flags)) for own in directories]
        yield postgres, daemons, ",".join(daemon.address for daemon in daemons)
