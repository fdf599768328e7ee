"""Costs that must not grow with what is idle, or with the size of the job."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.places import LOCAL, WEFT, Case
from harness.results import Row, Table
from harness.rig import Rig, core_of, json_lines, time_limit
from mpi_rig import JobFailed, run_job

IDLE_TARGET = 1.25


def run_scale(
    rig: Rig, rounds: int, arguments: Sequence[str], settings: Mapping[str, str] = {}
) -> list[dict[str, Any]]:
    command = [*rig.mpi.weft_run(), rig.program("scale"), *arguments]
    found, _ = rig.take_turns(
        ["weft"], rounds, lambda _: json_lines(rig.run_on_one_host(command, settings))[0]
    )
    return found["weft"]


def measure_idle(rig: Rig) -> Iterator[Table]:
    turns = run_scale(rig, 3, ["idle", str(rig.time(0.2)), "64", "1000"])
    rounds = {"with": [t["among"] for t in turns], "without": [t["alone"] for t in turns]}
    row = Row("64 idle local and 1,000 idle remote peers", "p50 µs", True, rounds, IDLE_TARGET)
    yield Table("idle", "8 B latency, libfabric", [row])


def measure_queues(rig: Rig) -> Iterator[Table]:
    posted, empty, unexpected = cases = [Case(t, 8) for t in ("posted", "latency", "unexpected")]
    found, _ = rig.take_turns(["weft"], 5, lambda _: LOCAL.run(rig, WEFT, cases, rig.time(0.1)))
    rows = []
    for label, case in (("posted receives", posted), ("unexpected messages", unexpected)):
        rounds = {
            name: [turn[which]["p50"] for turn in found["weft"]]
            for name, which in (("with", case), ("without", empty))
        }
        rows.append(Row(f"10,000 {label}", "p50 µs", True, rounds, IDLE_TARGET))
    yield Table("queues", "8 B latency, MPI", rows)


def measure_mixed(rig: Rig) -> Iterator[Table]:
    mpi, rounds, seconds = WEFT.mpi(rig), rig.rounds or 40, rig.time(0.01)
    cpu = f"$((OMPI_COMM_WORLD_RANK == 0 ? {core_of(0)[-1]} : {core_of(1)[-1]}))"
    job = ["sh", "-c", f'exec taskset -c {cpu} "$0" {rounds} {seconds}', mpi.program("mpi_mixed")]
    command = WEFT.launch(rig, mpi.on_two_hosts(rig.net, 3, job))
    turns = json_lines(run_job(command, time_limit(2 * rounds * seconds)))
    figures = {name: [turn[name] for turn in turns] for name in ("with", "without")}
    row = Row("a message to another host every 0.5 ms", "p50 µs", True, figures, IDLE_TARGET)
    yield Table("mixed", "8 B latency on one host, MPI", [row])


def measure_memory(rig: Rig) -> Iterator[Table]:
    rounds = {"weft": [turn["MiB"] for turn in run_scale(rig, 1, ["memory", "64"])]}
    row = Row("the most that one rank gains", "MiB", True, rounds, 16)
    yield Table("memory", "64 local ranks, all talking to all", [row])


def measure_startup(rig: Rig) -> Iterator[Table]:
    plugin = next(rig.mpi.build.glob("lib*/**/libweft-fi.so"), None)
    if plugin is None:
        raise JobFailed(f"there is no libweft-fi.so under {rig.mpi.build}")
    rows = []
    for label, settings in (("over shm", {}), ("over UDP", {"FI_WEFT_LINKS": "udp"})):
        turns = run_scale(rig, 5, ["startup", str(plugin)], settings)
        rows.append(Row(label, "ms", True, {"weft": [turn["ms"] for turn in turns]}, 10))
    yield Table("startup", "loading, and fi_getinfo to the first message", rows)
