#!/usr/bin/env python3
"""Starts Debian's Slurm and then Crane, measures each with the same code, and prints one table.

It needs root, for Slurm and for Crane's cgroups.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import workloads
from workloads import Figures, output

TESTS = Path(__file__).resolve().parent.parent
# From Slurm's High Throughput Computing Administration Guide, but with no delay before a start.
SLURM_SETTINGS = [
    (
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000,"
        "partition_job_depth=500,bf_continue,bf_interval=30,bf_max_job_test=100"
    ),
    "PriorityType=priority/basic",
    "MaxJobCount=200000",
    "MaxArraySize=100001",
    "MessageTimeout=30",
    "MinJobAge=10",
]


@contextmanager
def cluster(control: Callable[[str, str], list[str | Path]], options: list[str]) -> Iterator[None]:
    """Starts a cluster and puts its commands on PATH. `control` builds the up, env and down commands."""
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        home, before = f"{directory}/cluster", dict(os.environ)
        os.chmod(directory, 0o755)
        output(*control("up", home), *options)
        try:
            variables = output("bash", "-c", output(*control("env", home)) + "\nenv -0")
            os.environ.update(variable.split("=", 1) for variable in variables.split("\0") if variable)
            yield
        finally:
            output(*control("down", home))
            os.environ.clear()
            os.environ.update(before)


def measure(chosen: list[Callable[[Path], Figures]]) -> Figures:
    figures: Figures = {}
    for workload in chosen:
        with tempfile.TemporaryDirectory(prefix="bench-") as work:
            found = workload(Path(work))
        print(found, file=sys.stderr)
        figures |= found
    return figures


def formatted(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def main() -> None:
    by_name = {workload.__name__: workload for workload in workloads.ALL}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crane", default=TESTS.parent / "target/release/crane", help="the executable")
    parser.add_argument("--cpus", default="400", help="for each of the two nodes (Slurm is slower with few)")
    parser.add_argument("--side", action="append", choices=["Slurm", "Crane", "PATH"], help="PATH starts no cluster")
    parser.add_argument("--only", action="append", choices=by_name)
    given = parser.parse_args()

    memory = f"{int(given.cpus) * 1024}M"
    sides = {
        "Slurm": cluster(lambda verb, home: [TESTS / "slurm.sh", verb, home], ["2", given.cpus, *SLURM_SETTINGS]),
        "Crane": cluster(
            lambda verb, home: [given.crane, verb, "--dir", home],
            ["--set", f"Nodes={{name: 'n[1-2]', cpu: {given.cpus}, memory: {memory}}}"],
        ),
        "PATH": nullcontext(),
    }
    columns = {}
    for side in given.side or ["Slurm", "Crane"]:
        # Measured before the cluster starts, so that its daemons and variables cannot slow them.
        columns[side] = measure([workloads.bare_processes])
        with sides[side]:
            if side == "Crane" and "Cgroups=v" not in output("ccontrol", "show", "node", "n1"):
                raise RuntimeError("Crane must be measured with its cgroups")
            columns[side] |= measure([by_name[name] for name in given.only or by_name])

    print("| | " + " | ".join(columns) + " |\n|---|" + "---|" * len(columns))
    for row in next(iter(columns.values())):
        cells = (formatted(figures[row]) for figures in columns.values())
        print(f"| {row} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
