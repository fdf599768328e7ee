"""The instructions that a local MPI message costs each side, as callgrind counts them."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.places import LOCAL, Transport
from harness.results import Row, Table
from harness.rig import Rig
from mpi_rig import run_job

ROUNDS = 2000
WINDOW = 32
PEERS = ("weft", "ob1/sm", "ucx")


def count(rig: Rig, transport: Transport) -> list[float]:
    """For the sender, and for the receiver."""
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "--tool=callgrind", "--toggle-collect=counted_*"]
        callgrind += [f"--callgrind-out-file={folder}/%q{{PMIX_RANK}}"]
        program = [transport.mpi(rig).program("mpi_count"), str(ROUNDS), str(WINDOW)]
        run_job(transport.on_two_cores(rig, [*callgrind, *program]), 300)
        texts = [(Path(folder) / str(rank)).read_text() for rank in range(2)]
    return [int(re.findall(r"(?m)^totals: (\d+)", text)[0]) / (ROUNDS * WINDOW) for text in texts]


def measure_instructions(rig: Rig) -> Iterator[Table]:
    counts = {name: count(rig, LOCAL.transports[name]) for name in rig.choose(PEERS, PEERS)}
    rows = [
        Row(side, "instructions", True, {name: [both[rank]] for name, both in counts.items()})
        for rank, side in enumerate(("sender", "receiver"))
    ]
    yield Table("instructions", "one 8 B message, MPI included", rows)
