"""The tools that people keep dimensions with today: dbt's snapshots, and pygrametl."""

import csv
import os
import sqlite3
import sys
from pathlib import Path

import duckdb
import pygrametl
from pygrametl.tables import SlowlyChangingDimension

from suite.dimensions import SCHEMA, snapshot_files
from suite.harness import Bench, Work, digest, dimkeyd, require, run

DBT_PROJECT = {
    "dbt_project.yml": "{name: bench, profile: bench, flags: {send_anonymous_usage_stats: false}}",
    "profiles.yml": "bench: {target: t, outputs: {t: {type: duckdb, path: duck.db, threads: 2}}}",
    "snapshots/d.sql": """{% snapshot d %}
        {{ config(unique_key='k', strategy='check', check_cols=['city', 'email', 'segment'],
                  hard_deletes='invalidate') }}
        SELECT * FROM read_csv('night.csv', all_varchar = true)
        {% endsnapshot %}""",
}


def dbt_load(project: Path, files: list[Path]) -> Work:
    (project / "snapshots").mkdir(parents=True)
    for name, text in DBT_PROJECT.items():
        (project / name).write_text(text)
    dbt = Path(sys.prefix).parent / "dbt/bin/dbt"

    def load(night: int) -> None:
        (project / "night.csv").unlink(missing_ok=True)
        os.link(files[night], project / "night.csv")
        run("env", "-C", project, "DO_NOT_TRACK=1", dbt, "--quiet", "snapshot")

    return load


def pygrametl_load(database: sqlite3.Connection, files: list[Path]) -> Work:
    database.execute(
        "CREATE TABLE d (sk INTEGER PRIMARY KEY, k, city, email, segment, version, until)"
    )
    database.execute("CREATE INDEX by_key ON d (k, version)")
    wrapper = pygrametl.ConnectionWrapper(database)

    def load(night: int) -> None:
        dimension = SlowlyChangingDimension(
            "d",
            "sk",
            ["k", "city", "email", "segment", "version", "until"],
            ["k"],
            versionatt="version",
            toatt="until",
            tofinder=lambda *_: night,
            cachesize=-1,
            prefill=True,
            targetconnection=wrapper,
        )
        gone = {k for (k,) in database.execute("SELECT k FROM d WHERE until IS NULL")}
        with files[night].open() as file:
            for row in csv.DictReader(file):
                dimension.scdensure(row)
                gone.discard(row["k"])
        for k in gone:
            dimension.closecurrent({"k": k}, end=night)
        wrapper.commit()

    return load


def snapshot(bench: Bench) -> None:
    files = snapshot_files(bench, bench.rows(200_000), bench.rounds)
    with (
        bench.scratch() as scratch,
        dimkeyd(scratch / "data", SCHEMA.replace("NAME", "d")) as store,
    ):
        database = sqlite3.connect(scratch / "sqlite.db")
        loads: dict[str, Work] = {
            "dimkey": lambda night: store("upsert", "d", files[night], "--snapshot"),
            "dbt": dbt_load(scratch / "project", files),
            "pygrametl": pygrametl_load(database, files),
        }
        for load in loads.values():
            load(0)

        def next_night(load: Work) -> Work:
            return lambda number: load(number + 1)

        seconds = bench.race({name: next_night(load) for name, load in loads.items()})

        values = "k, city, email, segment"
        store("export", "d", "--out", scratch / "export")
        ours = f"FROM read_csv('{scratch}/export') WHERE d_key > 0"
        with duckdb.connect(scratch / "project/duck.db", read_only=True) as duck:
            duck.execute(f"COPY (SELECT {values}, is_current::int {ours}) TO '{scratch}/dimkey'")
            current = "(dbt_valid_to IS NULL)::int"
            duck.execute(f"COPY (SELECT {values}, {current} FROM d) TO '{scratch}/dbt'")
        with (scratch / "pygrametl").open("w") as file:
            rows = database.execute(f"SELECT {values}, until IS NULL FROM d")
            csv.writer(file).writerows([[*values.split(", "), "is_current"], *rows])
        require(len({digest(scratch / name) for name in loads}) == 1, "the dimensions differ")
    bench.report("a snapshot of 200,000 rows", "s", seconds, 2)
