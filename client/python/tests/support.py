import csv
import json
import socket
import subprocess
import time
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).parents[3]
SHOP = ROOT / "examples/shop"
SALES_KEYS = {
    "customer_key": [1, 4, -2, -1, 2, -1, -1],
    "product_key": [1, 2, 3, 1, -1, 2, 1],
    "day_key": [20240214, 20240309, 20240309, 20240310, 20240310, 20240311, 20240311],
}
SALES_GARBAGE = {("C99", "unknown"): 2, ("TEA-l", "unknown"): 1, ("", "null"): 1}


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return pa.Table.from_pylist(list(csv.DictReader(file)))


def garbage_counts(client):
    return {(row["value"], row["reason"]): row["count"] for row in client.garbage().to_pylist()}


def records(client):
    return [row for page in client.read_garbage() for row in page.records.to_pylist()]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Daemon:
    """A dimkeyd that can be killed, and started again at the same address."""

    def __init__(self, directory, *flags):
        self.directory = directory
        self.address = free_address()
        self.flags = flags
        self.process = None

    def start(self, data="data"):
        log = self.directory / "log"
        command = ["dimkeyd", "--data", self.directory / data, "--schema", SHOP / "schema.yaml"]
        command += ["--listen", self.address, "--metrics-listen", "127.0.0.1:0", *self.flags]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stderr=file)
        wait_until(lambda: '"serving"' in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
