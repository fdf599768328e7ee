"""What every part runs on: the build, the test hosts, and the alternating rounds."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mpi_rig import LOOPBACK, TESTNET, CannotRun, JobFailed, Mpi, Testnet, run_job

Outcome = TypeVar("Outcome")

HOST_A, HOST_B = "10.77.0.1", "10.77.0.2"


@dataclass(frozen=True)
class Rig:
    mpi: Mpi
    hosts: Testnet | CannotRun  # or why there are none
    rounds: int | None  # these three replace each part's own choice
    seconds: float | None
    peers: Sequence[str] | None

    @property
    def net(self) -> Testnet:
        if isinstance(self.hosts, CannotRun):
            raise self.hosts
        return self.hosts

    @property
    def net_if_any(self) -> Testnet | None:
        return self.hosts if isinstance(self.hosts, Testnet) else None

    @property
    def libraries(self) -> Path:
        """Where libfabric 2.x is: beside Open MPI 5."""
        return Path(self.mpi.launcher).parent.parent / "lib"

    def program(self, name: str) -> str:
        return str(self.mpi.build / ("bin" if name == "weft" else "bench") / name)

    def time(self, usual: float) -> float:
        return self.seconds or usual

    def choose(self, known: Iterable[str], usual: Iterable[str]) -> list[str]:
        """Weft, and the peers that the user named or else the usual ones."""
        wanted = list(usual if self.peers is None else self.peers)
        return ["weft", *(name for name in known if name != "weft" and name in wanted)]

    def on(self, host: str, command: Sequence[str]) -> list[str]:
        return [TESTNET, "exec", self.net.name, host, *command]

    def shell(self, host: str, script: str) -> None:
        subprocess.run(self.on(host, ["sh", "-ec", script]), check=True)

    def set_mtu(self, mtu: int) -> None:
        for host in "ab":
            self.shell(host, f"ip link set eth0 mtu {mtu}")

    def run_on_one_host(
        self, command: Sequence[str], settings: Mapping[str, str] = {}, seconds: float = 0
    ) -> str:
        """Runs a program under libfabric 2.x. `seconds` is about how long it should take."""
        variables = {"LD_LIBRARY_PATH": str(self.libraries), **settings}
        if not self.net_if_any:
            variables |= LOOPBACK
        command = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        return run_job(self.on("a", command) if self.net_if_any else command, time_limit(seconds))

    def take_turns(
        self, names: Sequence[str], usual_rounds: int, run: Callable[[str], Outcome]
    ) -> tuple[dict[str, list[Outcome]], list[str]]:
        """Returns each one's rounds, and a note on each peer that failed and so is left out."""
        outcomes: dict[str, list[Outcome]] = {name: [] for name in names}
        notes = []
        rounds = self.rounds or usual_rounds
        for number in range(rounds):
            # Alternating the order cancels a steady drift of the machine.
            for name in list(outcomes)[:: -1 if number % 2 else 1]:
                show_progress(f"round {number + 1} of {rounds}, {name}")
                try:
                    outcomes[name].append(run(name))
                except JobFailed as failure:
                    if name == names[0] or len(outcomes) == 2:
                        raise JobFailed(f"{failure} ({name})") from None
                    print(f"bench: {name}: {failure}", file=sys.stderr)
                    notes.append(f"{name} is left out: {str(failure).splitlines()[-1]}.")
                    del outcomes[name]
                finally:
                    show_progress("")
        return outcomes, notes


def time_limit(seconds: float) -> float:
    return 60 + 10 * seconds


def keep_cpus_awake() -> bool:
    """Asks the kernel to let no CPU sleep until this process ends. It takes root.

    A virtual CPU that sleeps between turns wakes on another of the host's cores, and the distance
    between the two cores decides most figures.
    """
    try:
        os.write(os.open("/dev/cpu_dma_latency", os.O_WRONLY), bytes(4))
    except OSError:
        return False
    return True


def core_of(side: int) -> list[str]:
    """The prefix that pins side 0 to the first CPU, and side 1 to the last."""
    return ["taskset", "-c", str((min, max)[side](os.sched_getaffinity(0)))]


def json_lines(output: str) -> list[dict[str, Any]]:
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    if not rows:
        raise JobFailed(f"{output}the program printed no figures")
    return rows


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
