"""The other features, each beside a plain load of the same rows."""

import json
import threading
from collections.abc import Callable
from pathlib import Path

import duckdb

import dimkey
from suite.harness import Bench, Store, dimkeyd, require, run, settle, timed

SCHEMA = """
dimensions:
  - {name: d, key: [{name: k}], attributes: [{name: v}]}
  - {name: adopted, key: [{name: k}], attributes: [{name: v}]}
facts: [{name: f, id: [id], references: [{column: d_key, dimension: d, from: [k]}]}]
"""


def rows_of(bench: Bench, first: int, count: int, value: str = "a") -> Path:
    query = f"""SELECT i AS id, printf('%016x', hash(i)) AS k, '{value}' || i % 1000 AS v
        FROM range({first}, {first + count}) t(i)"""
    return bench.csv(f"rows-{first}-{count}-{value}.csv", query)


def show(what: str, work: Callable[[], object]) -> None:
    settle()
    print(f"  {what:52}{timed(work) * 1e3:9.0f} ms", flush=True)


def store_features(bench: Bench, store: Store, scratch: Path, rows: int) -> None:
    known, later = rows_of(bench, 0, rows), rows_of(bench, rows, rows)
    out, table = scratch / "out.csv", scratch / "table.csv"
    duckdb.execute(f"COPY (FROM '{known}') TO '{scratch}/rows.jsonl' (FORMAT json)")
    run("zstd", "-qf", known, "-o", scratch / "rows.csv.zst")
    duckdb.execute(f"COPY (FROM '{known}') TO '{scratch}/rows.csv.gz'")

    def step(what: str, *command: object) -> None:
        show(what, lambda: store(*command))

    step("first load", "upsert", "d", known)
    step("the same rows again", "upsert", "d", known)
    step("facts", "load", "f", known, "--out", out)
    for name in ("rows.jsonl", "rows.csv.gz", "rows.csv.zst"):
        step(f"facts from {name}", "load", "f", scratch / name, "--out", out)
    for what in ("facts, a first delta load", "facts, a delta load with nothing new"):
        step(what, "load", "f", known, "--out", out, "--delta-column", "id")
    step("one key", "lookup", "d", "none")
    step("export", "export", "d", "--out", table)
    step("import", "import", "adopted", table, "--surrogate-column", "d_key")
    step("facts, each with another unknown key", "load", "f", later, "--out", out)
    step("garbage report, the first", "garbage")
    step("garbage report, again", "garbage")
    step("garbage report of one source", "garbage", "--source", later.name)
    step("garbage as CSV", "garbage", "--csv", scratch / "garbage.csv")
    step("as many members more", "upsert", "d", later)
    step("repair of every fact", "repair", "f", out)
    require(",-1\n" not in out.read_text(), "the repair left unknown keys")
    step("a change to half the members", "upsert", "d", rows_of(bench, 0, rows, "b"))
    step("verify", "verify", "d")
    step("backup", "backup", "backups" if store.address else scratch / "backups")


def rate(store: Store, facts: Path) -> float:
    figures = json.loads(run("dimkey_bench", "api", store.address, "resolve", facts, ""))
    return float(figures["rows"] / figures["seconds"] / 1e6)


def serving(bench: Bench) -> None:
    """What slows lookups down, and how long a large store takes to start."""
    rows = bench.rows(10_000_000)
    members, facts = rows_of(bench, 0, rows), rows_of(bench, 0, rows // 5)
    print(f"a server with {rows:,} members")
    with bench.scratch() as scratch:
        data, out = scratch / "data", scratch / "out.csv"
        with dimkeyd(data, SCHEMA) as store:
            show("first load", lambda: store("upsert", "d", members))
            settle()
            print(f"  lookups, one client: {rate(store, facts):.1f} M keys/s")
            changes = rows_of(bench, 0, rows // 2, "b")
            writer = threading.Thread(target=store, args=("upsert", "d", changes))
            waits = []
            with dimkey.connect(store.address) as client:
                client.lookup("d", ["a"], dry_run=True)
                writer.start()
                while writer.is_alive():
                    waits.append(timed(lambda: client.lookup("d", ["a"], dry_run=True)) * 1e3)
            waits.sort()
            median, p99 = (waits[len(waits) * share // 100] for share in (50, 99))
            print("  one key during a change to half the members: ", end="")
            print(f"median {median:.1f} ms, p99 {p99:.1f} ms, longest {waits[-1]:.0f} ms")
            show("facts", lambda: store("load", "f", facts, "--out", out))

        def restart(then: Callable[[Store], object]) -> None:
            with dimkeyd(data) as again:
                then(again)

        show("restart, one answer and a stop", lambda: restart(lambda s: s("lookup", "d", "a")))
        show("restart, the whole index and a stop", lambda: restart(Store.await_indexes))
        with dimkeyd(data, cache="0") as store:
            print(f"  lookups with no index: {rate(store, facts):.2f} M keys/s")
        key, certificate = scratch / "key.pem", scratch / "certificate.pem"
        request = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bench"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1"]
        run("openssl", "req", *request, "-keyout", key, "-out", certificate)
        with dimkeyd(data, flags=["--tls-cert", certificate, "--tls-key", key]) as store:
            secure = Store([*store.flags, "--tls-ca", certificate])
            secure.await_indexes()
            show("facts over TLS", lambda: secure("load", "f", facts, "--out", out))


def garbage(bench: Bench) -> None:
    rows = bench.rows(5_000_000)
    print(f"{rows:,} distinct garbage values")
    with bench.scratch() as scratch, dimkeyd(scratch / "data", SCHEMA) as store:
        store("upsert", "d", rows_of(bench, rows, 100_000))
        facts = rows_of(bench, 0, rows)
        show("the load", lambda: store("load", "f", facts, "--out", "/dev/null"))
        for what in ("the first report", "the next"):
            show(what, lambda: store("garbage"))
        show("the report of one source", lambda: store("garbage", "--source", facts.name))
        print(f"  the server's peak memory: {store.peak_megabytes():.0f} MB")


def each_feature(bench: Bench) -> None:
    for rows in (1000, bench.rows(1_000_000)):
        with bench.scratch() as scratch:
            print(f"{rows:,} rows, with --server")
            with dimkeyd(scratch / "served", SCHEMA, ["--backup-dir", scratch]) as store:
                store_features(bench, store, scratch, rows)
        with bench.scratch() as scratch:
            print(f"{rows:,} rows, with --data")
            store = Store(["--data", scratch / "data"])
            store("apply", "-", stdin=SCHEMA)
            store_features(bench, store, scratch, rows)
