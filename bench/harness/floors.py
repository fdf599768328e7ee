"""Weft beside what bounds it: the bare machine, and for RMA and atomics its own messages."""

from collections.abc import Iterator
from dataclasses import replace

from harness.places import FABRIC, NETWORK, WEFT, Case, Place
from harness.results import MIB, Row, Table
from harness.rig import HOST_A, HOST_B, Rig, json_lines

PING, STREAM = Case("latency", 8), Case("bandwidth", MIB)


def beside_floor(rig: Rig, label: str, floor: list[str], place: Place, case: Case) -> Row:
    seconds = rig.time(0.1)
    metric = "p50" if case == PING else "GB/s"

    def run(name: str) -> float:
        if name == "weft":
            return place.run(rig, WEFT, [case], seconds)[case][metric]
        command = [rig.program("floor"), floor[0], str(seconds), *floor[1:]]
        return float(json_lines(rig.run_on_one_host(command, seconds=seconds))[0][metric])

    rounds, _ = rig.take_turns(["weft", "floor"], 3, run)
    return Row(label, "p50 µs" if case == PING else metric, case == PING, rounds)


def measure_floors(rig: Rig) -> Iterator[Table]:
    rows = [
        beside_floor(rig, "one host, 8 B: a cache line", ["line"], FABRIC, PING),
        beside_floor(rig, "one host, 1 MiB: memcpy on one core", ["memcpy"], FABRIC, STREAM),
    ]
    if net := rig.net_if_any:
        hosts = [HOST_A, f"/run/netns/{net.name}-b", HOST_B]
        rows += [
            beside_floor(rig, "two hosts, 8 B: bare UDP", ["udp", *hosts], NETWORK, PING),
            beside_floor(rig, "two hosts, 1 MiB: bare GSO", ["gso", *hosts], NETWORK, STREAM),
        ]
    yield Table("floors", "floors", rows)


def rma_rows(rig: Rig, link: str) -> Iterator[Row]:
    fetch, read, write = Case("fetch-add", 8), Case("read", MIB), Case("write", MIB)
    transport = replace(WEFT, settings={"FI_WEFT_LINKS": link})
    cases = [PING, fetch, read, STREAM, write]
    found, _ = rig.take_turns(
        [link], 15, lambda _: FABRIC.run(rig, transport, cases, rig.time(0.1))
    )
    turns = found[link]
    trips = {
        "one-sided": [turn[fetch]["p50"] for turn in turns],
        "message": [2 * turn[PING]["p50"] for turn in turns],
    }
    yield Row(f"{link}: 8 B fetch-add and round trip", "p50 µs", True, trips, 1.2)
    for case in (read, write):
        rates = {
            "one-sided": [turn[case]["GB/s"] for turn in turns],
            "message": [turn[STREAM]["GB/s"] for turn in turns],
        }
        yield Row(f"{link}: 1 MiB {case.test}", "GB/s", False, rates, 0.9)


def measure_rma(rig: Rig) -> Iterator[Table]:
    yield Table("rma", FABRIC.title, [*rma_rows(rig, "shm"), *rma_rows(rig, "udp")])
