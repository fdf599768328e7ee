"""MPI on one host, in slices so short that Weft and its peers meet the same machine.

Every transport's job stays up, and sleeps between its turns. A round is one slice of each. It
counts only if the two CPUs were near, or far, before and after every one of its slices.
"""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.places import LOCAL, Case, Transport
from harness.results import KIB, MIB, Row, Table, format_size
from harness.rig import Rig, core_of, show_progress
from harness.speed import HEADLINE, SWEEP_TARGET, SWEEP_TESTS, Comparison
from mpi_rig import CannotRun, JobFailed, mca

NEAR = 100  # nanoseconds for a cache line to cross
SLICE_TIMEOUT = 60  # seconds

TARGETS = {
    Case("latency", 8): 1.0,
    Case("rate", 8): 1.3,
    Case("bandwidth", 64 * KIB): 1.15,
    Case("bandwidth", MIB): 1.4,
    Case("bandwidth", 64 * KIB, fresh=True): 1.0,
    Case("bandwidth", MIB, fresh=True): 1.2,
    Case("overlap", MIB): 1.0,
}
STRIDED_TESTS = {"strided": "strided, one way", "strided-duplex": "strided, both ways"}
COLLECTIVES = [
    Case("barrier", 8),
    *(Case(test, size) for test in ("allreduce", "alltoall") for size in (8, 4 * KIB, 64 * KIB)),
]

Figures = dict[str, Any]


class Job:
    """Ranks that wait for requests on their pipes."""

    def __init__(self, command: Sequence[str], prefix: Path, ranks: int) -> None:
        self.pipes = []
        for rank in range(ranks):
            os.mkfifo(f"{prefix}.{rank}")
            self.pipes.append(os.open(f"{prefix}.{rank}", os.O_RDWR))
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0
        )

    def measure(self, case: Case) -> Figures:
        for pipe in self.pipes:
            buffers = "fresh" if case.fresh else "hot"
            os.write(pipe, f"{buffers} {case.test}:{case.size}\n".encode())
        output = self.process.stdout
        while output and select.select([output], [], [], SLICE_TIMEOUT)[0]:
            line = output.readline()
            if line.startswith(b"{"):
                return dict(json.loads(line))
            if not line:
                break
        raise JobFailed(f"a job gave no figures for {case.test}:{case.size}")

    def close(self) -> None:
        for pipe in self.pipes:
            os.close(pipe)
        try:
            self.process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.process.terminate()


def command_for(rig: Rig, transport: Transport, ranks: int, program: Sequence[str]) -> list[str]:
    mpi = transport.mpi(rig)
    program = [mpi.program(program[0]), *program[1:]]
    if ranks == 2:
        return transport.on_two_cores(rig, program)
    # Open MPI yields by itself only where the whole machine has fewer cores than ranks.
    pinned = ["taskset", "-c", f"{core_of(0)[-1]},{core_of(1)[-1]}", *program]
    job = [*transport.options, *mca(mpi_yield_when_idle="1"), *pinned]
    return transport.launch(rig, mpi.on_one_host(rig.net_if_any, ranks, job))


@contextmanager
def jobs_for(rig: Rig, program: str, ranks: int, seconds: float) -> Iterator[dict[str, Job]]:
    names = rig.choose(LOCAL.transports, LOCAL.transports)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        jobs = {}
        for number, name in enumerate(names):
            prefix = folder / str(number)
            words = [program, str(rig.time(seconds)), f"@{prefix}"]
            jobs[name] = Job(command_for(rig, LOCAL.transports[name], ranks, words), prefix, ranks)
            stack.callback(jobs[name].close)
            jobs[name].measure(Case("latency" if program == "mpi_bench" else "barrier", 8))
        yield jobs


def placement_of(slices: Mapping[str, Figures]) -> str | None:
    """Empty for ranks that share their CPUs, and None if the CPUs have moved."""
    lines = [line for figures in slices.values() for line in figures["line"]]
    found = {"" if line == 0 else "near" if line < NEAR else "far" for line in lines}
    return found.pop() if len(found) == 1 else None


def compare(
    rig: Rig, jobs: Mapping[str, Job], cases: Sequence[Case], usual_rounds: int
) -> dict[tuple[str, Case], Comparison]:
    """By placement and case, for those that any round gave."""
    kept: dict[tuple[str, Case], list[dict[str, Figures]]] = {}
    rounds = rig.rounds or usual_rounds
    for number in range(rounds):
        show_progress(f"round {number + 1} of {rounds}")
        for case in cases:
            slices = {name: jobs[name].measure(case) for name in list(jobs)[:: (-1) ** number]}
            if (placement := placement_of(slices)) is not None:
                kept.setdefault((placement, case), []).append(slices)
    show_progress("")
    return {
        (placement, case): Comparison({name: [{case: s[name]} for s in all_] for name in jobs}, [])
        for placement in ("near", "far", "")
        for case in cases
        if (all_ := kept.get((placement, case)))
    }


def labelled(row: Row, placement: str) -> Row:
    count = len(row.rounds["weft"])
    return replace(row, label=f"{placement} ({count}): {row.label}") if placement else row


def measure_headline(rig: Rig, cases: Sequence[Case]) -> Iterator[Table]:
    if foreign := [case.test for case in cases if case.test not in LOCAL.tests]:
        raise CannotRun(f"its tests are {', '.join(LOCAL.tests)}, and not {foreign[0]}")
    with jobs_for(rig, "mpi_bench", 2, 0.01) as jobs:
        found = compare(rig, jobs, list(TARGETS) if cases == HEADLINE else cases, 60)
    rows = [labelled(one.row(case, TARGETS.get(case)), at) for (at, case), one in found.items()]
    yield Table("local", LOCAL.title, rows)


def measure_sweep(rig: Rig, sizes: Sequence[int]) -> Iterator[Table]:
    kinds = [(test, fresh) for test in SWEEP_TESTS for fresh in (False, True)]
    kinds += [(test, False) for test in STRIDED_TESTS]
    cases = [Case(test, size, fresh) for test, fresh in kinds for size in sizes]
    cases = [case for case in cases if case.test in SWEEP_TESTS or case.size % 16 == 0]
    with jobs_for(rig, "mpi_bench", 2, 0.005) as jobs:
        found = compare(rig, jobs, cases, 5)
    for placement in ("near", "far"):
        for test, fresh in kinds:
            target = round(1 / SWEEP_TARGET, 2) if test == "latency" else SWEEP_TARGET
            rows = [
                replace(one.row(case, target), label=format_size(case.size))
                for (at, case), one in found.items()
                if (at, case.test, case.fresh) == (placement, test, fresh)
            ]
            buffers = "fresh" if fresh else "hot"
            name = f"sweep-local-{test}-{buffers}{'-far' if placement == 'far' else ''}"
            title = f"{LOCAL.title}, {placement}: {(SWEEP_TESTS | STRIDED_TESTS)[test]}, {buffers}"
            if rows:
                yield Table(name, title, rows)


def measure_collectives(rig: Rig, ranks: int) -> Iterator[Table]:
    with jobs_for(rig, "mpi_crowd", ranks, 0.01 if ranks == 2 else 0.04) as jobs:
        found = compare(rig, jobs, COLLECTIVES, 20 if ranks == 2 else 7)
    rows = [labelled(one.row(case, 1.0, "mean"), at) for (at, case), one in found.items()]
    yield Table("collectives" if ranks == 2 else "crowd", f"{ranks} ranks on 2 cores", rows)
