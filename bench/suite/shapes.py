"""Upserts and fact loads of many shapes, small and large, through each interface."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import dimkey
from suite.harness import INTERFACES, Bench, Store, require, settle, store_for, timed


@dataclass
class Shape:
    """Member `n` in SQL, and which member fact `i` is of. Those from `size` up are unknown."""

    key: str = "printf('%016x', hash(n)) AS k"
    parts: str = "{name: k}"
    pick: str = "hash(i) % (size + size // 100)"
    attributes: int = 3
    versions: int = 1
    options: str = ""
    csv: str = ""
    share: float = 1  # Of the usual rows, where each is much longer.


SHAPES = {
    "16-byte keys": Shape(),
    "integer": Shape("n * 7 AS k", "{name: k, type: integer}"),
    "UUID": Shape("md5(n::text)::uuid AS k"),
    "composite": Shape(
        "'shop' || n % 50 AS k, n // 50 AS j", "{name: k}, {name: j, type: integer}"
    ),
    "non-ASCII": Shape("'Ærø-東京-' || n AS k"),
    "case-folded": Shape("'Cust-' || n AS k", "{name: k, ignore: [case]}"),
    "non-ASCII, folded": Shape("'Ærø-Café-' || n AS k", "{name: k, ignore: [case, accents]}"),
    "skewed": Shape(pick="size * pow(hash(i) % 1000000 / 1e6, 8)"),
    "100 versions": Shape(versions=100),
    "100 columns": Shape(attributes=100, share=0.1),
    "quoted CSV": Shape(csv=", FORCE_QUOTE *"),
    "half unknown": Shape(pick="hash(i) % (2 * size)"),
    "inference": Shape(pick="hash(i) % (size + size // 10)", options=", on_unknown: infer"),
}


@dataclass
class Case:
    schema: str
    members: Path
    facts: Path
    dated: bool


def make_case(bench: Bench, name: str, shape: Shape, rows: int) -> Case:
    size = rows // shape.versions
    values = ", ".join(f"'value ' || (i + {a}) % 1013 AS a{a}" for a in range(shape.attributes))
    time = ", TIMESTAMP '2000-01-01' + to_days(({})::int) AS t" if shape.versions > 1 else ""
    files = []
    for kind, member, day in (
        ("members", "i % size", "i // size"),
        ("facts", f"floor({shape.pick})", f"hash(i, 1) % {shape.versions}"),
    ):
        numbers = f"SELECT *, ({member})::bigint AS n FROM range({rows}) t(i), (SELECT {size} size)"
        query = f"SELECT {shape.key}, {values}{time.format(day)} FROM ({numbers}) ORDER BY i"
        files.append(bench.csv(f"{kind}-{list(SHAPES).index(name)}-{rows}.csv", query, shape.csv))
    attributes = ", ".join(f"{{name: a{a}}}" for a in range(shape.attributes))
    columns = "k, j" if "name: j" in shape.parts else "k"
    schema = f"""
dimensions: [{{name: d, key: [{shape.parts}], attributes: [{attributes}]{shape.options}}}]
facts:
  - name: f
    {"event_time: t" if shape.versions > 1 else ""}
    references: [{{column: d_key, dimension: d, from: [{columns}]}}]
"""
    return Case(schema, files[0], files[1], shape.versions > 1)


def by_command(store: Store, case: Case, out: Path) -> tuple[float, float, int]:
    dated = ["--time-column", "t"] if case.dated else []
    upsert = timed(lambda: store("upsert", "d", case.members, *dated))
    settle()
    load = timed(lambda: store("load", "f", case.facts, "--out", out))
    return (
        upsert,
        load,
        duckdb.sql(f"SELECT count(*) FROM '{out}' WHERE d_key = -1").fetchall()[0][0],
    )


def by_cpp(store: Store, case: Case, _: Path) -> tuple[float, float, int]:
    options = {"dimension": "d", "time_column": "t" if case.dated else ""}
    upsert = store.call("Upsert", {"options": options}, case.members)
    settle()
    load = store.call("Resolve", {"fact": "f"}, case.facts)
    return upsert.seconds, load.seconds, load.unknown


def by_python(store: Store, case: Case, _: Path) -> tuple[float, float, int]:
    members, facts = pa.csv.read_csv(case.members), pa.csv.read_csv(case.facts)
    resolved = []
    with dimkey.connect(store.address) as client:
        client.status()
        upsert = timed(lambda: client.upsert("d", members, time_column="t" if case.dated else ""))
        settle()
        load = timed(lambda: resolved.append(client.resolve("f", facts)))
    return upsert, load, pc.sum(pc.equal(resolved[0]["d_key"], -1)).as_py()


def measure(bench: Bench, case: Case, interface: str) -> tuple[float, float, int]:
    """Seconds for the first load and for the facts, and how many were unknown."""
    way = {"C++": by_cpp, "Python": by_python}.get(interface, by_command)
    with bench.scratch() as scratch, store_for(interface, scratch, case.schema) as store:
        return way(store, case, scratch / "out.csv")


def table(bench: Bench, rows: int) -> None:
    print(f"milliseconds for a first load / a fact load of {rows:,} rows")
    print(f"{'':20}" + "".join(f"{name:>18}" for name in INTERFACES))
    for name, shape in SHAPES.items():
        case = make_case(bench, name, shape, max(int(rows * shape.share), 1000))
        figures = [measure(bench, case, interface) for interface in INTERFACES]
        require(len({unknown for _, _, unknown in figures}) == 1, f"{name}: the interfaces differ")
        cells = (f"{upsert * 1e3:.0f} / {load * 1e3:.0f}" for upsert, load, _ in figures)
        print(f"{name:20}" + "".join(f"{cell:>18}" for cell in cells), flush=True)
        case.members.unlink()
        case.facts.unlink()


def small(bench: Bench) -> None:
    table(bench, 1000)


def large(bench: Bench) -> None:
    table(bench, bench.rows(1_000_000))
