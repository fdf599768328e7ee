"""Runs examples/demo.c under plain mpirun and under weft run, and compares the two."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from mpi_rig import CannotRun, JobFailed, Mpi, Testnet, run_job

Figures = dict[str, float]

# The program's name for each figure, its title and unit, and whether less is better.
ROWS = [
    ("latency_us", "8 B latency", "µs", True),
    ("rate_M/s", "8 B rate", "M/s", False),
    ("bandwidth_GB/s", "1 MiB bandwidth", "GB/s", False),
]
SAME_WITHIN = 1.1


def measure(command: Sequence[str], settings: Mapping[str, str] = {}) -> Figures:
    # A rank that only spins starves a peer on its core.
    if len(os.sched_getaffinity(0)) == 1:
        settings = {**settings, "OMPI_MCA_mpi_yield_when_idle": "1"}
    output = run_job(command, seconds=120, settings=settings)
    lines = dict(line.partition(" ")[::2] for line in output.splitlines())
    return {name: float(lines[name]) for name, *_ in ROWS}


def verdict(speedup: float) -> str:
    if speedup > SAME_WITHIN:
        return f"{speedup:.1f}x faster"
    if speedup < 1 / SAME_WITHIN:
        return f"{1 / speedup:.1f}x slower"
    return "about the same"


def show(title: str, plain: Figures, weft: Figures) -> None:
    print(f"\n{title}\n  {'':16}{'mpirun':>16}{'weft run':>16}   Weft is")
    for name, label, unit, less_is_better in ROWS:
        speedup = plain[name] / weft[name] if less_is_better else weft[name] / plain[name]
        cells = "".join(f"{figures[name]:11.3f} {unit:4}" for figures in (plain, weft))
        print(f"  {label:16}{cells}   {verdict(speedup)}", flush=True)


def compare_on_one_host(mpi: Mpi, net: Testnet | None) -> None:
    mpirun = mpi.on_one_host(net, 2, [mpi.program("demo")])
    show("One host.", measure(mpirun), measure([*mpi.weft_run(), *mpirun]))


def compare_on_two_hosts(mpi: Mpi, net: Testnet) -> None:
    mpirun = mpi.on_two_hosts(net, 2, [mpi.program("demo")])
    for percent, title in (
        (0, "Two hosts, which are network namespaces on this machine."),
        (1, "The same two hosts, when each drops 1% of the packets."),
    ):
        net.lose(percent)
        show(title, measure(mpirun), measure([*mpi.weft_run(), *mpirun]))


def main() -> None:
    mpi = Mpi.find(Path(sys.argv[1]), "openmpi")
    hosts: Testnet | CannotRun
    try:
        hosts = Testnet.enter()
    except CannotRun as reason:
        hosts = reason
    print("Two ranks of examples/demo.c, on Open MPI's default transport and on Weft.", flush=True)
    if isinstance(hosts, Testnet):
        compare_on_one_host(mpi, hosts)
        compare_on_two_hosts(mpi, hosts)
    else:
        compare_on_one_host(mpi, None)
        print(f"\nThe comparison between two hosts is left out, because {hosts}.")
    print("\nEach figure is one short run, and runs vary. docs/performance.md has repeated ones.")


if __name__ == "__main__":
    try:
        main()
    except (CannotRun, JobFailed) as error:
        sys.exit(f"demo: {error}")
