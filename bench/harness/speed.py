"""Latency, rate and bandwidth beside the peers: the headline figures, the sweeps, and loss."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.places import NETWORK, PLACES, Case, Place, Turn
from harness.results import KIB, MIB, Row, Table, format_size
from harness.rig import Rig
from harness.slices import Figures, start_jobs, take_slices
from mpi_rig import CannotRun

HEADLINE = [
    Case("latency", 8),
    Case("rate", 8),
    Case("bandwidth", 64 * KIB),
    Case("bandwidth", MIB),
]
HEADLINE_TARGETS = {
    "fabric": [0.8, 2, 2, 2],
    "network": [0.9, 12, 1.3, 1],
}
SWEEP_SIZES = [4**power for power in range(14)]
SWEEP_TARGET = 0.9
SWEEP_TESTS = {"latency": "latency", "bandwidth": "one way", "duplex": "both ways"}
LOSS_PERCENTS = [0, 0.1, 1, 3]

DELAYS = {"latency", "flush", "posted", "unexpected", "fetch-add", "overlap"}
COLLECTIVES = {"barrier", "broadcast", "allreduce", "alltoall"}
DELAYS |= COLLECTIVES


@dataclass(frozen=True)
class Comparison:
    turns: Mapping[str, Sequence[Turn]]
    notes: list[str]

    def row(self, case: Case, target: float | None = None, metric: str | None = None) -> Row:
        is_delay = case.test in DELAYS
        metric = metric or ("p50" if is_delay else "M/s" if case.test == "rate" else "GB/s")
        rounds = {
            name: [turn[case][metric] for turn in turns]
            for name, turns in self.turns.items()
            if name == "weft" or case in turns[0]
        }
        label = f"{format_size(case.size)} {case.test}{', fresh' if case.fresh else ''}"
        unit = f"{metric} µs" if is_delay else metric
        return Row(label, unit, is_delay, rounds, target if len(rounds) > 1 else None, case.size)


def compare(
    rig: Rig, place: Place, names: Sequence[str], cases: Sequence[Case], rounds: int, seconds: float
) -> Comparison:
    def run(name: str) -> Turn:
        return place.run(rig, place.transports[name], cases, rig.time(seconds))

    return Comparison(*rig.take_turns(names, rounds, run))


def compare_in_slices(
    rig: Rig, names: Sequence[str], cases: Sequence[Case], rounds: int, seconds: float
) -> Comparison:
    """Through MPI, between two hosts. The cases are all collectives, or none is."""
    program = "mpi_crowd" if cases[0].test in COLLECTIVES else "mpi_bench"

    def command(name: str, pipes: str) -> list[str]:
        transport = NETWORK.transports[name]
        mpi = transport.mpi(rig)
        job = [*transport.options, mpi.program(program), str(rig.time(seconds)), pipes]
        return transport.launch(rig, mpi.on_two_hosts(rig.net, 2, job))

    taken: dict[Case, list[dict[str, Figures]]] = {case: [] for case in cases}
    with start_jobs(names, command, 2, cases[0]) as jobs:
        for case, slices in take_slices(jobs, cases, rig.rounds or rounds):
            taken[case].append(slices)
    by_round = [dict(zip(taken, one, strict=True)) for one in zip(*taken.values(), strict=True)]
    turns = {name: [{case: one[case][name] for case in one} for one in by_round] for name in names}
    return Comparison(turns, [])


def measure_headline(
    rig: Rig, where: str, cases: Sequence[Case], mtu: int = 1500
) -> Iterator[Table]:
    place = PLACES[where]
    if foreign := [case.test for case in cases if case.test not in place.tests]:
        raise CannotRun(f"its tests are {', '.join(place.tests)}, and not {foreign[0]}")
    usual = mtu == 1500
    targets = dict(zip(HEADLINE, HEADLINE_TARGETS[where], strict=True)) if usual else {}
    names = rig.choose(place.transports, place.transports)
    if not usual:
        rig.set_mtu(mtu)
    try:
        if place is NETWORK:
            found = compare_in_slices(rig, names, cases, 15, 0.05)
        else:
            found = compare(rig, place, names, cases, 5, 0.1)
    finally:
        if not usual:
            rig.set_mtu(1500)
    title = f"{place.title}, MTU {mtu}" if place is NETWORK else place.title
    rows = [found.row(case, targets.get(case)) for case in cases]
    yield Table(where if usual else "jumbo", title, rows, found.notes)


def measure_sweep(rig: Rig, where: str, sizes: Sequence[int]) -> Iterator[Table]:
    place = PLACES[where]
    kinds = [
        (test, fresh) for test in SWEEP_TESTS if test in place.tests for fresh in (False, True)
    ]
    cases = [Case(test, size, fresh) for test, fresh in kinds for size in sizes]
    names = rig.choose(place.transports, set(place.transports) - set(place.outclassed))
    if place is NETWORK:
        found = compare_in_slices(rig, names, cases, 15, 0.01)
    else:
        found = compare(rig, place, names, cases, 3, 0.01)
    for test, fresh in kinds:
        target = round(1 / SWEEP_TARGET, 2) if test in DELAYS else SWEEP_TARGET
        rows = [
            replace(found.row(Case(test, size, fresh), target), label=format_size(size))
            for size in sizes
        ]
        buffers = "fresh" if fresh else "hot"
        title = f"{place.title}: {SWEEP_TESTS[test]}, {buffers}"
        yield Table(f"sweep-{where}-{test}-{buffers}", title, rows, found.notes)


def set_least_rto(rig: Rig, value: str) -> None:
    for host in "ab":
        route = f"10.77.0.0/24 dev eth0 scope link congctl cubic rto_min {value}"
        rig.shell(host, f"ip route replace {route}")


def under_loss(rig: Rig, percent: float, names: Sequence[str], cases: Sequence[Case]) -> Comparison:
    rig.net.lose(percent)
    try:
        # TCP stalls for 200 ms at a time, so it needs long turns to show its average.
        return compare(rig, NETWORK, names, cases, 7 if percent == 1 else 1, 0.7)
    finally:
        rig.net.lose(0)


def measure_loss(rig: Rig, percents: Sequence[float]) -> Iterator[Table]:
    ping, stream = Case("latency", 8), Case("bandwidth", MIB)
    names = rig.choose(NETWORK.transports, NETWORK.transports)
    tails, rates, notes = [], {}, []
    for percent in percents:
        found = under_loss(rig, percent, names, [ping, stream] if percent <= 1 else [ping])
        label = f"{percent:g}% loss"
        tail = found.row(ping, 0.01 if percent == 1 else None, "p99.9")
        tails.append(replace(tail, label=label, x=percent))
        if percent <= 1:
            rate = found.row(stream, 5 if percent == 1 else None)
            rates[percent] = replace(rate, label=label, x=percent)
        notes += [f"At {label}, {note}" for note in found.notes]
    yield Table("loss-tail", "two hosts, 8 B latency", tails, notes)
    if rates:
        yield Table("loss-bandwidth", "two hosts, 1 MiB stream", list(rates.values()), notes)
    if 0 in rates and 1 in rates:
        own = {"1% loss": [rates[1].median("weft")], "no loss": [rates[0].median("weft")]}
        yield Table("loss-own", "Weft alone", [Row("1 MiB stream", "GB/s", False, own, 0.5)])


def measure_tuned_tcp(rig: Rig) -> Iterator[Table]:
    ping, stream = Case("latency", 8), Case("bandwidth", MIB)
    set_least_rto(rig, "1ms")
    try:
        found = under_loss(rig, 1, rig.choose(NETWORK.transports, ["ob1/tcp"]), [ping, stream])
    finally:
        set_least_rto(rig, "200ms")
    rows = [found.row(ping, metric="p99.9"), found.row(stream)]
    yield Table("tuned-tcp", "1% loss, TCP with rto_min 1ms", rows, found.notes)
