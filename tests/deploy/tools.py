"""Paths of the repository, and ways to run programs and wait for them."""

import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CHART = REPOSITORY / "helm/dimkey"
SHOP = REPOSITORY / "examples/shop"


class Failed(Exception):
    """A program exited with an error. The message has its output."""


def run(*command, **options):
    """Returns the program's standard output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise Failed(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(attempt, seconds=120):
    """Returns the first true result. A failed program or connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := attempt():
                return result
        except (OSError, Failed):
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() <= deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.1)


def make_certificate(directory):
    """Writes tls.key and a self-signed tls.crt for localhost, valid for 30 days."""
    directory.mkdir()
    command = """openssl req -x509 -newkey rsa:2048 -nodes -days 30 -keyout tls.key -out tls.crt
        -subj /CN=localhost -addext subjectAltName=DNS:localhost,DNS:*.own.svc"""
    run(*command.split(), cwd=directory)
    return directory


def load_the_shop(dimkey, shop=SHOP):
    """Does the main job through `dimkey`, a function that runs the command, and checks the keys."""
    dimkey("upsert", "customer", shop / "customers.csv")
    dimkey("upsert", "product", shop / "products.csv")
    facts = dimkey("load", "sales", shop / "sales.csv", "--out", "-").splitlines()[1:]
    assert [fact.split(",")[5] for fact in facts] == ["1", "1", "-2", "-1", "2", "-1", "-1"]
    assert "C99" in dimkey("garbage", "customer")
