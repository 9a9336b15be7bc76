"""Servers, timing and results. A wrong answer or a failed command ends the run."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

Work = Callable[[int], object]
INTERFACES = ("C++", "Python", "--server", "--data")


@dataclass
class Comparison:
    """One row of the table. `ratio` is how many times better we are than the best peer."""

    work: str
    unit: str
    ours: float
    peers: dict[str, float]
    target: float
    ratio: float


@dataclass
class Bench:
    directory: Path
    rounds: int
    scale: float
    results: list[Comparison] = field(default_factory=list)

    def rows(self, usual: int) -> int:
        return int(usual * self.scale)

    def csv(self, name: str, query: str, options: str = "") -> Path:
        """Makes a file once, and has it on disk and in the page cache."""
        path = self.directory / name
        if not path.exists():
            with duckdb.connect() as duck:
                duck.execute(f"COPY ({query}) TO '{path}.part' (FORMAT csv, HEADER{options})")
            Path(f"{path}.part").rename(path)
            os.sync()
        warm(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            yield Path(directory)

    def race(
        self, sides: Mapping[str, Work], before: Callable[[str], object] = lambda _: None
    ) -> dict[str, float]:
        """The median seconds of each side. They take turns, and each gets the round's number."""
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        for number in range(self.rounds):
            for name, work in sides.items():
                before(name)
                settle()
                start = time.perf_counter()
                work(number)
                seconds[name].append(time.perf_counter() - start)
        return {name: statistics.median(times) for name, times in seconds.items()}

    def report(self, work: str, unit: str, figures: Mapping[str, float], target: float) -> None:
        peers = {name: figure for name, figure in figures.items() if name != "dimkey"}
        ours = figures["dimkey"]
        ratio = ours / max(peers.values()) if "/" in unit else min(peers.values()) / ours
        self.results.append(Comparison(work, unit, ours, peers, target, ratio))
        shown = ", ".join(f"{name} {figure:.3g}" for name, figure in figures.items())
        verdict = "" if ratio >= target else f"  SHORT of {target:g}x"
        print(f"{work}: {ratio:.2f}x{verdict}\n    {shown} {unit}", flush=True)


def require(condition: bool, what: str) -> None:
    if not condition:
        raise SystemExit(f"bench: {what}")


def warm(path: Path) -> None:
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)


def settle() -> None:
    """Waits, for a few seconds at most, until the last side's background work has ended."""
    os.sync()
    for _ in range(30):
        before = _busy_ticks()
        time.sleep(0.1)
        if _busy_ticks() - before <= 3:
            return


def _busy_ticks() -> int:
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return int(user) + int(nice) + int(system)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*command: object, stdin: str | None = None, stdout: int = subprocess.PIPE) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False
    )
    require(done.returncode == 0, f"{words[0]} failed: {done.stderr}")
    return done.stdout


def sync(path: Path) -> None:
    """For a peer's file, since ours are on disk before the command ends."""
    with path.open("rb") as file:
        os.fdatasync(file.fileno())


def digest(path: Path, columns: str = "*") -> tuple[Any, ...]:
    """The same for two CSV files that have the same rows, in any order."""
    rows = f"SELECT {columns} FROM read_csv('{path}', all_varchar = true, header = true)"
    with duckdb.connect() as duck:
        query = f"SELECT count(*), sum(hash(concat_ws('|', *COLUMNS(*)))) FROM ({rows})"
        return tuple(duck.sql(query).fetchall()[0])


@dataclass
class Called:
    seconds: float
    rows: int
    unknown: int


@dataclass
class Store:
    """A way to reach a store through the command, and a served one from C++."""

    flags: Sequence[object]
    address: str = ""
    pid: int = 0

    def __call__(self, *arguments: object, stdin: str | None = None) -> str:
        return run("dimkey", *self.flags, *arguments, stdin=stdin)

    def quietly(self, *arguments: object) -> None:
        run("dimkey", *self.flags, *arguments, stdout=subprocess.DEVNULL)

    def call(self, method: str, request: Mapping[str, object], rows: Path | None = None) -> Called:
        """Times the C++ client's `method`. The request also gets the columns of the file `rows`."""
        arguments = [self.address, method, json.dumps(request), rows or ""]
        return Called(**json.loads(run("dimkey_bench", "api", *arguments)))

    def await_indexes(self) -> None:
        while not all(d["indexed"] for d in json.loads(self("status", "--json"))["dimensions"]):
            time.sleep(0.01)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000


@contextmanager
def dimkeyd(
    data: Path, schema: str = "", flags: Sequence[object] = (), cache: str = "8G"
) -> Iterator[Store]:
    command: list[object] = ["dimkeyd", "--data", data, "--listen", "127.0.0.1:0"]
    command += ["--metrics-listen", "127.0.0.1:0", "--cache-memory", cache, *flags]
    log = Path(f"{data}.log")
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stderr=file) as process:
        try:
            while '"metrics_port"' not in (text := log.read_text()):
                require(process.poll() is None, text)
                time.sleep(0.002)
            address = "127.0.0.1:" + text.split('"port":')[1].split(",")[0].strip("}\n")
            store = Store(["--server", address], address, process.pid)
            if schema:
                store("apply", "-", stdin=schema)
            yield store
        finally:
            process.terminate()


@contextmanager
def store_for(interface: str, scratch: Path, schema: str) -> Iterator[Store]:
    if interface == "--data":
        store = Store(["--data", scratch / "data"])
        store("apply", "-", stdin=schema)
        yield store
    else:
        with dimkeyd(scratch / "data", schema, ["--backup-dir", scratch]) as store:
            yield store


@dataclass
class Postgres:
    url: str

    def __call__(self, script: str) -> str:
        return run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url, stdin=script)


@contextmanager
def postgres() -> Iterator[Postgres]:
    """With durability on, and settings for bulk work."""
    settings = ["shared_buffers=4GB", "work_mem=1GB", "maintenance_work_mem=1GB", "jit=off"]
    settings += ["temp_buffers=2GB", "max_wal_size=20GB", "wal_buffers=64MB", "autovacuum=off"]
    command = ["dimkey_bench", "postgres", *settings, "checkpoint_timeout=1h"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout is not None
        yield Postgres(server.stdout.readline().strip())
