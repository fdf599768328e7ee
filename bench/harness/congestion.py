"""The UDP link on shaped wires: two links and a cut, incast, a TCP rival, and too few cores."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.results import Row, Table
from harness.rig import Rig, core_of, time_limit
from harness.wires import ROUTED_A, ROUTED_B, limit, wires
from mpi_rig import JobFailed, run_job

GIGABIT = 1e9 / 8
QUEUES = {"128 KiB": 128 * 1024, "2 MiB": 2 * 1024 * 1024}
LOGGING = {"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "weft"}

TCP_PORT = 19877

TCP_SENDER = f"""
import socket
flow = socket.create_connection(("{ROUTED_B}", {TCP_PORT}), timeout=20)
flow.settimeout(None)
block = bytes(1 << 20)
while True:
    flow.sendall(block)
"""

TCP_RECEIVER = f"""
import json, socket, time
listener = socket.create_server(("{ROUTED_B}", {TCP_PORT}))
print("ready", flush=True)
flow, _ = listener.accept()
block = bytearray(1 << 18)
log = []
while size := flow.recv_into(block, 0, socket.MSG_WAITALL):
    log.append((time.monotonic(), size))
print(json.dumps(log))
"""


@dataclass(frozen=True)
class Streams:
    rates: list[float]  # bytes a second, by sender
    period: tuple[float, float]  # by the monotonic clock
    longest_gap: float
    retransmitted: float

    @property
    def total(self) -> float:
        return sum(self.rates)


def retransmitted_share(log: str) -> float:
    counts = re.findall(r"udp: sent_bytes=(\d+) retransmitted_bytes=(\d+)", log)
    if not counts:
        raise JobFailed(f"{log}no link logged its statistics")
    return sum(int(again) for _, again in counts) / sum(int(sent) for sent, _ in counts)


def output_of(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate(timeout=120)
    if process.returncode != 0:
        raise JobFailed(f"{output}{process.args!r} ended with status {process.returncode}")
    return output


def wait_until_ready(process: subprocess.Popen[str]) -> None:
    assert process.stdout is not None
    if (line := process.stdout.readline()) != "ready\n":
        raise JobFailed(f"{line}{output_of(process)}a receiver did not start")


def start(
    rig: Rig, host: str, command: Sequence[str], settings: Mapping[str, str] = {}
) -> subprocess.Popen[str]:
    return subprocess.Popen(
        rig.on(host, [*core_of("ab".index(host)), *command]),
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_streams(
    rig: Rig,
    senders: int,
    seconds: float,
    hosts: tuple[str, str] = (ROUTED_A, ROUTED_B),
    interfaces: tuple[str, str] = ("near", "far"),
    meanwhile: Callable[[], None] = lambda: None,
) -> Streams:
    program = [*rig.mpi.weft_run(), rig.program("stream")]
    receive = [*program, "receive", "weft", hosts[1], str(seconds)]
    receiver = start(rig, "b", receive, {"FI_WEFT_IFACE": interfaces[1]})
    wait_until_ready(receiver)
    settings = {"FI_WEFT_IFACE": interfaces[0], "FI_WEFT_LINGER": "1ms", **LOGGING}
    send = [*program, "send", "weft", *hosts]
    running = [start(rig, "a", send, settings) for _ in range(senders)]
    meanwhile()
    report = json.loads(output_of(receiver).splitlines()[0])
    log = "".join(map(output_of, running))
    period = (report["start"], report["end"])
    rates = [size / (period[1] - period[0]) for size in report["bytes"]]
    rates += [0.0] * (senders - len(rates))
    return Streams(rates, period, report["longest_gap"], retransmitted_share(log))


def at_least(label: str, unit: str, value: float, target: float | None) -> Row:
    return Row(label, unit, False, {"weft": [value]}, target)


def at_most(label: str, unit: str, value: float, target: float) -> Row:
    return Row(label, unit, True, {"weft": [value]}, target)


def link_rows(rig: Rig, name: str, queue: int) -> Iterator[Row]:
    hosts, both = ("10.78.3.1", "10.78.3.2"), ("one,two", "one,two")
    seconds = rig.time(1)
    with_cut = max(seconds, 1.5)  # the cut has to fall within the measured time

    def cut_first_link() -> None:
        time.sleep(1 + with_cut / 2)
        chain = "type filter hook prerouting priority 0; iifname one drop;"
        for host in "ba":
            rig.shell(host, f"nft 'table inet cut {{ chain in {{ {chain} }}; }}'")

    for interface in ("one", "two"):
        limit(rig, "a", interface, queue)
    one = run_streams(rig, 1, seconds, hosts, ("one", "one")).total
    two = run_streams(rig, 1, seconds, hosts, both).total
    gap = run_streams(rig, 1, with_cut, hosts, both, cut_first_link).longest_gap
    for host in "ab":
        rig.shell(host, "nft delete table inet cut")
    yield at_least(f"{name} queues: one link", "Gbit/s", one / GIGABIT, None)
    yield at_least(f"{name} queues: two links ÷ one", "", two / one, 1.8)
    yield at_most(f"{name} queues: stall when one is cut", "ms", gap * 1e3, 50)


def incast_rows(rig: Rig, name: str, queue: int) -> Iterator[Row]:
    limit(rig, "r", "far", queue)
    streams = run_streams(rig, 8, rig.time(2))
    jain = streams.total**2 / sum(rate**2 for rate in streams.rates) / len(streams.rates)
    yield at_least(f"{name} queue: share of the link", "%", 100 * streams.total / GIGABIT, 85)
    yield at_least(f"{name} queue: Jain's index", "", jain, 0.95)
    yield at_most(f"{name} queue: retransmitted", "%", 100 * streams.retransmitted, 1)


def share_with_rival(rig: Rig) -> tuple[float, float]:
    """Weft's and TCP's, in percent."""
    receiver = start(rig, "b", [sys.executable, "-c", TCP_RECEIVER])
    wait_until_ready(receiver)
    with start(rig, "a", [sys.executable, "-c", TCP_SENDER]) as sender:
        try:
            streams = run_streams(rig, 1, rig.time(4))
        finally:
            sender.terminate()
    begin, end = streams.period
    theirs = sum(size for when, size in json.loads(output_of(receiver)) if begin <= when < end)
    return 100 * streams.total / GIGABIT, 100 * theirs / (end - begin) / GIGABIT


def rival_rows(rig: Rig, name: str, queue: int) -> Iterator[Row]:
    limit(rig, "r", "far", queue)
    runs = [share_with_rival(rig) for _ in range(rig.rounds or 6)]
    for side, whose in enumerate(["Weft's", "TCP's"]):
        yield at_least(f"{name} queue: {whose} least share", "%", min(r[side] for r in runs), 25)


WIRED = {
    "links": ("two links of 1 Gbit/s", link_rows),
    "incast": ("8 senders into 1 Gbit/s", incast_rows),
    "rival": ("1 Gbit/s shared with a CUBIC flow", rival_rows),
}


def measure_on_wires(rig: Rig, part: str) -> Iterator[Table]:
    title, measure = WIRED[part]
    with wires(rig):
        rows = [row for name, queue in QUEUES.items() for row in measure(rig, name, queue)]
    yield Table(part, title, rows)


def measure_retransmission(rig: Rig) -> Iterator[Table]:
    seconds = rig.time(0.5)
    tests = [f"alltoall:{size}" for size in (8, 16384, 1048576)]
    program = [rig.mpi.program("mpi_crowd"), str(seconds), *tests]
    job = rig.mpi.weft_run() + rig.mpi.on_two_hosts(rig.net, 8, program)
    rows = []
    for buffer in ("4 MiB", "208 KiB"):
        settings = {"FI_WEFT_UDP_BUFFER": buffer.replace(" ", ""), **LOGGING}
        share = retransmitted_share(run_job(job, time_limit(3 * seconds), settings))
        rows.append(at_most(f"{buffer} socket buffers: retransmitted", "%", 100 * share, 0.1))
    yield Table("retransmit", "8 ranks on 2 cores, no loss", rows)
