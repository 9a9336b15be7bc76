"""A dimkeyd of one's own, for notebooks and tests."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dimkey._client import Client
from dimkey._connection import Connection, Tuning
from dimkey._credentials import Credentials, File
from dimkey._errors import Unavailable


@contextmanager
def serve(
    schema: File | None = None,
    *,
    data: File | None = None,
    program: File = "dimkeyd",
    flags: Sequence[str] = (),
    tuning: Tuning | None = None,
) -> Iterator[Client]:
    """Runs dimkeyd on a free port of the loopback address, and gives a client of it.

    Without `data`, the store is in a temporary directory and ends with the block.
    """
    found = shutil.which(program)
    if found is None:
        raise Unavailable(f"cannot find {program}; put it on the PATH, or give program=PATH")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dimkey-")))
        command = [found, "--data", str(data or scratch / "data"), *flags]
        command += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        if schema is not None:
            command += ["--schema", str(schema)]
        # Those are the settings of some other server.
        env = {name: text for name, text in os.environ.items() if not name.startswith("DIMKEYD_")}
        log = scratch / "log"
        with log.open("wb") as file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file, env=env)
        stack.callback(process.wait)
        # A clean stop takes seconds, which a store that is about to be deleted can do without.
        stack.callback(process.terminate if data else process.kill)
        address = f"127.0.0.1:{_await_port(process, log)}"
        yield stack.enter_context(Client(Connection(address, Credentials(), tuning or Tuning())))


def _await_port(process: subprocess.Popen[bytes], log: Path) -> int:
    while True:
        ended = process.poll() is not None
        text = log.read_text(errors="replace")
        events = [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]
        if ended:
            causes = [event["error"] for event in events if event["event"] == "start_failed"]
            raise Unavailable(f"dimkeyd did not start: {causes[0] if causes else text.strip()}")
        for event in events:
            if event["event"] == "serving":
                return int(event["port"])
        time.sleep(0.01)
