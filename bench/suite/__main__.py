"""Measures dimkey: by default, each comparison with its peers."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from suite import chart, dimensions, facts, features, lookups, serving, shapes, tools
from suite.harness import Bench, run

PEERS: dict[str, Callable[[Bench], None]] = {
    "lookups": lookups.million,
    "lookups-large": lookups.ten_million,
    "facts": facts.to_file,
    "facts-postgres": facts.to_postgres,
    "changes": dimensions.changes,
    "snapshot": dimensions.snapshot,
    "first-load": dimensions.first_load,
    "tools": tools.snapshot,
}
WIDE: dict[str, Callable[[Bench], None]] = {
    "shapes-small": shapes.small,
    "shapes": shapes.large,
    "features-small": features.small,
    "features": features.large,
    "serving": serving.large_dimension,
    "garbage": serving.garbage,
    "growth": lambda _: print(run("dimkey_bench", "growth"), end=""),
    "replicas": lambda _: print(run("dimkey_bench", "replicas"), end=""),
}


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"peers, wide, {', '.join(PEERS | WIDE)}")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 16), metavar="N")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the input files here")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the comparisons")
    options = parser.parse_args()
    groups = {"peers": PEERS, "wide": WIDE} | {n: {n: job} for n, job in (PEERS | WIDE).items()}
    for name in set(options.names) - set(groups):
        parser.error(f"there is no benchmark {name}")
    with tempfile.TemporaryDirectory(prefix="dimkey-bench-") as temporary:
        bench = Bench((options.keep or Path(temporary)).resolve(), options.rounds, options.scale)
        bench.directory.mkdir(exist_ok=True)
        for name in options.names or ["peers"]:
            for job in groups[name].values():
                job(bench)
    if options.chart:
        options.chart.write_text(chart.draw(bench.results))


main()
