"""Runs examples/demo.c on Weft and on libfabric's tcp provider, over loopback, and shows both."""

import os
import sys
from pathlib import Path

from mpi_rig import CannotRun, JobFailed, Mpi, mca, run_job


def run_on(mpi: Mpi, provider: str) -> dict[str, float]:
    program = os.path.relpath(mpi.program("demo"))
    weft, *options = mpi.weft_run(provider)
    print("$", os.path.relpath(weft), *options, "mpirun -n 2", program, flush=True)
    one_core = len(os.sched_getaffinity(0)) == 1
    job = [*(mca(mpi_yield_when_idle="1") if one_core else []), program]
    output = run_job([weft, *options, *mpi.on_one_host(None, 2, job)], seconds=120)
    lines = dict(line.partition(" ")[::2] for line in output.splitlines())
    return {name: float(lines[name]) for name in ("pi", "latency_us", "bandwidth_GB/s")}


def main() -> None:
    mpi = Mpi.find(Path(sys.argv[1]), "openmpi4")
    print("The same MPI program, examples/demo.c, with two ranks on this machine:\n")
    weft, tcp = run_on(mpi, "weft"), run_on(mpi, "tcp")

    def row(title: str, name: str, form: str, remark: str = "") -> None:
        values = (form.format(result[name]) for result in (weft, tcp))
        print(f"{title:18}", *(f"{value:>14}" for value in values), remark)

    print(f"\n{'':18} {'weft':>14} {'tcp':>14}     Weft's speed")
    row("pi", "pi", "{:.10f}")
    speed = tcp["latency_us"] / weft["latency_us"]
    row("latency, 8 B", "latency_us", "{:.2f} µs", f"{speed:15.1f}x")
    speed = weft["bandwidth_GB/s"] / tcp["bandwidth_GB/s"]
    row("bandwidth, 1 MiB", "bandwidth_GB/s", "{:.2f} GB/s", f"{speed:15.1f}x")


if __name__ == "__main__":
    try:
        main()
    except (CannotRun, JobFailed) as error:
        sys.exit(f"demo: {error}")
