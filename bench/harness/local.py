"""MPI on one host. A round counts only if the CPUs stayed near, or far, in all of its slices."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from harness.places import LOCAL, Case, Transport
from harness.results import KIB, MIB, Row, Table, format_size
from harness.rig import Rig, core_of
from harness.slices import Figures, Jobs, start_jobs, take_slices
from harness.speed import HEADLINE, SWEEP_TARGET, SWEEP_TESTS, Comparison
from mpi_rig import CannotRun, mca

NEAR = 100  # nanoseconds for a cache line to cross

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


def command_for(rig: Rig, transport: Transport, ranks: int, program: Sequence[str]) -> list[str]:
    mpi = transport.mpi(rig)
    program = [mpi.program(program[0]), *program[1:]]
    if ranks == 2:
        return transport.on_two_cores(rig, program)
    # Open MPI yields by itself only where the whole machine has fewer cores than ranks.
    pinned = ["taskset", "-c", f"{core_of(0)[-1]},{core_of(1)[-1]}", *program]
    job = [*transport.options, *mca(mpi_yield_when_idle="1"), *pinned]
    return transport.launch(rig, mpi.on_one_host(rig.net_if_any, ranks, job))


def jobs_for(rig: Rig, program: str, ranks: int, seconds: float) -> AbstractContextManager[Jobs]:
    def command(name: str, pipes: str) -> list[str]:
        words = [program, str(rig.time(seconds)), pipes]
        return command_for(rig, LOCAL.transports[name], ranks, words)

    first = Case("latency" if program == "mpi_bench" else "barrier", 8)
    return start_jobs(rig.choose(LOCAL.transports, LOCAL.transports), command, ranks, first)


def placement_of(slices: Mapping[str, Figures]) -> str | None:
    """Empty for ranks that share their CPUs, and None if the CPUs have moved."""
    lines = [line for figures in slices.values() for line in figures["line"]]
    found = {"" if line == 0 else "near" if line < NEAR else "far" for line in lines}
    return found.pop() if len(found) == 1 else None


def compare(
    rig: Rig, jobs: Jobs, cases: Sequence[Case], usual_rounds: int
) -> dict[tuple[str, Case], Comparison]:
    """By placement and case, for those that any round gave."""
    kept: dict[tuple[str, Case], list[dict[str, Figures]]] = {}
    for case, slices in take_slices(jobs, cases, rig.rounds or usual_rounds):
        if (placement := placement_of(slices)) is not None:
            kept.setdefault((placement, case), []).append(slices)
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
