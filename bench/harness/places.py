"""The setups that are compared, each rival transport's settings, and how one round is run."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.rig import Rig, core_of, json_lines, time_limit
from mpi_rig import JobFailed, Mpi, mca, run_job


class Case(NamedTuple):
    test: str
    size: int
    fresh: bool = False


Turn = dict[Case, dict[str, float]]  # each case's figures, under mpi_bench's names for them


@dataclass(frozen=True)
class Transport:
    provider: str | None = None  # of libfabric
    options: Sequence[str] = ()  # for mpirun
    settings: Mapping[str, str] = field(default_factory=dict)
    on_system_mpi: bool = False  # and not on Open MPI 5 from conda-forge, which has no pml/weft

    def mpi(self, rig: Rig) -> Mpi:
        return Mpi.find(rig.mpi.build, "openmpi") if self.on_system_mpi else rig.mpi

    def launch(self, rig: Rig, mpirun: Sequence[str]) -> list[str]:
        return [*(rig.mpi.weft_run(self.provider) if self.provider else []), *mpirun]

    def on_two_cores(self, rig: Rig, program: Sequence[str]) -> list[str]:
        first, second = ([*core_of(side), *program] for side in (0, 1))
        # The variables of -x hold for one program only.
        exports = self.options[self.options.index("-x") :] if "-x" in self.options else []
        job = [*self.options, *first, ":", "-n", "1", *exports, *second]
        return self.launch(rig, self.mpi(rig).on_one_host(rig.net_if_any, 1, job))


@dataclass(frozen=True)
class Place:
    title: str
    transports: Mapping[str, Transport]
    run: Callable[[Rig, Transport, Sequence[Case], float], Turn]
    tests: Iterable[str]
    outclassed: Sequence[str] = ()  # at every size, so the sweep saves their time


def ucx(transports: str) -> Transport:
    # Open MPI passes UCX over unless it is told that any device will do.
    choice = mca(pml="ucx", opal_common_ucx_tls="any", opal_common_ucx_devices="any")
    return Transport(options=[*choice, "-x", f"UCX_TLS={transports}"])


def mpi_bench(mpi: Mpi, cases: Sequence[Case], seconds: float) -> list[str]:
    words = [("fresh" if case.fresh else "hot", f"{case.test}:{case.size}") for case in cases]
    return [mpi.program("mpi_bench"), str(seconds), *(word for two in words for word in two)]


def run_mpi(command: Sequence[str], seconds: float) -> Turn:
    rows = json_lines(run_job(command, time_limit(seconds)))
    return {Case(row["test"], row["size"], bool(row["fresh"])): row for row in rows}


def run_local(rig: Rig, transport: Transport, cases: Sequence[Case], seconds: float) -> Turn:
    command = transport.on_two_cores(rig, mpi_bench(transport.mpi(rig), cases, seconds))
    return run_mpi(command, seconds * len(cases))


def run_network(rig: Rig, transport: Transport, cases: Sequence[Case], seconds: float) -> Turn:
    job = [*transport.options, *mpi_bench(transport.mpi(rig), cases, seconds)]
    command = transport.launch(rig, transport.mpi(rig).on_two_hosts(rig.net, 2, job))
    return run_mpi(command, seconds * len(cases))


# What `weft bench` calls each test.
FABRIC_TESTS = {
    "latency": "send-latency",
    "rate": "send-throughput",
    "bandwidth": "send-throughput",
    "read": "read-throughput",
    "write": "write-throughput",
    "fetch-add": "fetch-add-latency",
}


def run_fabric(rig: Rig, transport: Transport, cases: Sequence[Case], seconds: float) -> Turn:
    """Leaves out the cases that the provider cannot do."""
    turn: Turn = {}
    for test, fresh in dict.fromkeys((case.test, case.fresh) for case in cases):
        sizes = [str(case.size) for case in cases if (case.test, case.fresh) == (test, fresh)]
        command = [rig.program("weft"), "bench", "--json", "-r", "1", "--duration", f"{seconds:f}s"]
        command += ["-p", str(transport.provider), "-t", FABRIC_TESTS[test], "-s", ",".join(sizes)]
        command += ["--check-all"] if fresh else []
        output = rig.run_on_one_host(command, transport.settings, seconds * len(sizes))
        report, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
        if report["libfabric_version"].startswith("1."):
            raise JobFailed(f"weft bench did not load the libfabric in {rig.libraries}")
        for entry in (entry for entry in report["results"] if entry["available"]):
            scales = {
                "p50": ("latency_p50_ns", 1e3),
                "p99.9": ("latency_p99_9_ns", 1e3),
                "M/s": ("operations_per_second", 1e6),
                "GB/s": ("bytes_per_second", 1e9),
            }
            figures = {name: entry[key] / by for name, (key, by) in scales.items() if key in entry}
            turn[Case(test, entry["size_bytes"], fresh)] = figures
    return turn


WEFT = Transport("weft", on_system_mpi=True)
MPI_TESTS = ["latency", "rate", "bandwidth", "duplex", "strided", "strided-duplex"]
MPI_TESTS += ["flush", "overlap", "posted", "unexpected"]

OB1 = mca(pml="ob1", btl="vader,self")
NO_DIRECT_COPY = mca(btl_vader_single_copy_mechanism="none")

# A peer's direct copy wins at some sizes and its two-copy path ("copy") at others, so both run.
LOCAL = Place(
    "one host, MPI",
    {
        "weft": WEFT,
        "ob1/sm": Transport(options=OB1, on_system_mpi=True),
        "ob1/sm/copy": Transport(options=OB1 + NO_DIRECT_COPY, on_system_mpi=True),
        "ucx": ucx("sm,self"),
        "ucx/copy": ucx("posix,self"),
    },
    run_local,
    MPI_TESTS,
)

FABRIC = Place(
    "one host, libfabric",
    {
        "weft": WEFT,
        "shm": Transport("shm"),
        "shm/copy": Transport("shm", settings={"FI_SHM_DISABLE_CMA": "1"}),
        "sm2": Transport("sm2"),
        "tcp": Transport("tcp"),
        "udp;ofi_rxd": Transport("udp;ofi_rxd"),
    },
    run_fabric,
    FABRIC_TESTS,
    outclassed=["tcp", "udp;ofi_rxd"],
)

NETWORK = Place(
    "two hosts, MPI",
    {
        "weft": WEFT,
        "ofi/tcp": Transport("tcp"),
        "ob1/tcp": Transport(options=mca(pml="ob1", btl="tcp,self")),
        "ucx": ucx("tcp,self"),
    },
    run_network,
    MPI_TESTS,
)

PLACES = {"local": LOCAL, "fabric": FABRIC, "network": NETWORK}
