"""./dev bench python: the package's lookups beside in-process joins and Redis.

Each side starts from keys that are already in its own form, and ends with a surrogate key for
each, or -1. The sides take turns, and a wrong answer stops the run.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import redis

import dimkey

MEMBERS = 1_000_000
KEYS = 10_000_000
UNKNOWN_SHARE = 0.01
REDIS_BATCH = 10_000
SCHEMA = """
dimensions: [{name: customer, key: [{name: id}]}]
facts: [{name: sales, references: [{column: sk, dimension: customer, from: [id]}]}]
"""


def spell(numbers: Any) -> pa.Array:
    """Keys of 16 bytes."""
    digits = pc.utf8_lpad(pa.array(numbers * 7919).cast(pa.string()), 11, "0")
    return pc.binary_join_element_wise("CUST-", digits, "")


@contextmanager
def redis_server() -> Iterator[redis.Redis]:
    if not redis.utils.HIREDIS_AVAILABLE:
        raise SystemExit("redis-py does not find hiredis")
    with tempfile.TemporaryDirectory() as directory:
        socket = Path(directory, "socket")
        command = ["redis-server", "--port", "0", "--unixsocket", str(socket), "--save", ""]
        command += ["--disable-thp", "no"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
            try:
                while not socket.exists() and process.poll() is None:
                    time.sleep(0.01)
                yield redis.Redis(unix_socket_path=str(socket))
            finally:
                process.terminate()


def measure(sides: dict[str, Callable[[], Any]], rounds: int, expected: Any) -> dict[str, float]:
    """Millions of keys a second: the median of `rounds`, after one to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds + 1):
        for name, run in sides.items():
            start = time.perf_counter()
            answer = run()
            seconds[name].append(time.perf_counter() - start)
            got, want = np.asarray(answer), expected
            if "any order" in name:
                got, want = np.sort(got), np.sort(want)
            if not np.array_equal(got, want):
                raise SystemExit(f"{name} gave wrong keys")
            del answer, got
    rates = {name: len(expected) / statistics.median(s[1:]) / 1e6 for name, s in seconds.items()}
    for name, rate in rates.items():
        print(f"{name:36}{rate:7.1f} M keys/s", flush=True)
    return rates


def measure_redis(members: pa.Array, keys: pa.Array, expected: Any) -> float:
    with redis_server() as server:
        pairs = list(zip(members.to_pylist(), range(1, MEMBERS + 1), strict=True))
        for at in range(0, MEMBERS, REDIS_BATCH):
            server.mset(dict(pairs[at : at + REDIS_BATCH]))
        wanted = keys.cast(pa.binary()).to_pylist()
        start = time.perf_counter()
        found = []
        for at in range(0, len(wanted), REDIS_BATCH):
            found += server.mget(wanted[at : at + REDIS_BATCH])
        rate = len(wanted) / (time.perf_counter() - start) / 1e6
    if not np.array_equal(pa.array(found).cast(pa.int64()).fill_null(-1), expected):
        raise SystemExit("Redis gave wrong keys")
    print(f"{'redis-py MGET, with hiredis':36}{rate:7.1f} M keys/s")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds

    random = np.random.default_rng(1)
    numbers = random.integers(1, MEMBERS + 1, KEYS)
    unknown = random.random(KEYS) < UNKNOWN_SHARE
    expected = np.where(unknown, -1, numbers)
    keys = spell(np.where(unknown, numbers + MEMBERS, numbers))
    surrogates = np.arange(1, MEMBERS + 1)
    members = pa.table({"id": spell(surrogates), "sk": surrogates})
    facts = pa.table({"id": keys})

    duck = duckdb.connect()
    duck.from_arrow(members).create("members")
    duck.from_arrow(facts).create("facts")
    duck.execute("SET preserve_insertion_order = false")
    join = "SELECT coalesce(sk, -1) FROM facts LEFT JOIN members USING (id)"
    polars_members, polars_facts = pl.DataFrame(members), pl.DataFrame(facts)

    def polars_join(engine: str, order: str) -> Any:
        joined = polars_facts.lazy().join(polars_members.lazy(), "id", "left", maintain_order=order)
        return joined.select(pl.col("sk").fill_null(-1)).collect(engine=engine)["sk"]

    print(f"{KEYS:,} keys against {MEMBERS:,} members; {UNKNOWN_SHARE:.0%} are unknown")
    with dimkey.serve() as client:
        client.apply(yaml=SCHEMA)
        client.upsert("customer", members.select(["id"]))
        while not client.status().dimensions[0].indexed:
            time.sleep(0.05)
        sides: dict[str, Callable[[], Any]] = {
            "dimkey lookup, Arrow": lambda: client.lookup("customer", keys),
            "dimkey resolve, Polars frame": lambda: client.resolve("sales", polars_facts)["sk"],
            "DuckDB join, any order": lambda: duck.sql(join).to_arrow_table()[0],
            "Polars join": lambda: polars_join("in-memory", "left"),
            "Polars streaming join, any order": lambda: polars_join("streaming", "none"),
        }
        ours, _, *joins = measure(sides, rounds, expected).values()
    mget = measure_redis(members["id"].combine_chunks(), keys, expected)
    print(
        f"lookup is {ours / max(joins):.2f} times the fastest join, {ours / mget:.0f} times Redis"
    )


if __name__ == "__main__":
    main()
