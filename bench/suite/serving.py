"""A server with a large dimension, or with much garbage."""

import threading
from collections.abc import Callable
from pathlib import Path

import dimkey
from suite.features import SCHEMA, rows_of
from suite.harness import Bench, Store, dimkeyd, run, settle, timed


def show(what: str, work: Callable[[], object]) -> None:
    settle()
    print(f"  {what:52}{timed(work) * 1e3:9.0f} ms", flush=True)


def rate(store: Store, facts: Path) -> float:
    figures = store.call("Resolve", {"fact": "f"}, facts)
    return figures.rows / figures.seconds / 1e6


def large_dimension(bench: Bench) -> None:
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
