"""MPI jobs that take turns in slices so short that Weft and its peers meet the same machine.

Every transport's job stays up, and sleeps between its turns. A round is one slice of each.
"""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from harness.places import Case
from harness.rig import show_progress
from mpi_rig import JobFailed

SLICE_TIMEOUT = 60  # seconds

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


Jobs = Mapping[str, Job]


@contextmanager
def start_jobs(
    names: Sequence[str], command: Callable[[str, str], list[str]], ranks: int, first: Case
) -> Iterator[Jobs]:
    """`command` takes a name, and the argument that tells the program of its pipes."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        jobs = {}
        for number, name in enumerate(names):
            prefix = folder / str(number)
            jobs[name] = Job(command(name, f"@{prefix}"), prefix, ranks)
            stack.callback(jobs[name].close)
            jobs[name].measure(first)
        yield jobs


def take_slices(
    jobs: Jobs, cases: Sequence[Case], rounds: int
) -> Iterator[tuple[Case, dict[str, Figures]]]:
    for number in range(rounds):
        show_progress(f"round {number + 1} of {rounds}")
        for case in cases:
            yield case, {name: jobs[name].measure(case) for name in list(jobs)[:: (-1) ** number]}
    show_progress("")
