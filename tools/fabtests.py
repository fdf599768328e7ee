"""Runs an already built copy of libfabric's fabtests on one host, and sums up the results.

The tests run in network and process namespaces of their own, because fabtests' runner ends every
process whose name starts with fi_. They use whichever libfabric they were linked with.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mpi_rig import RIGS, CannotRun, Testnet, read_exclusions

EXCLUSIONS = RIGS / "fabtests.exclude"
LOSS_EXCLUSIONS = RIGS / "fabtests-loss.exclude"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev fabtests", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the prefix that fabtests is installed under")
    add("--build", type=Path, default=Path("build/release"), help="the build of Weft to test")
    add("-p", "--provider", default="weft", help="stock providers run with no exclusions")
    add("--links", help="FI_WEFT_LINKS, such as udp")
    add("--loss", type=float, default=0, metavar="PERCENT", help="of UDP packets")
    add("-t", "--sets", default="unit,functional,short", help="(default: %(default)s)")
    add("--only", metavar="TEXT", help="run only the tests whose command starts so")
    add("--timeout", type=int, default=60, metavar="SECONDS", help="for each test (%(default)s)")
    add("--log", type=Path, help="where the output goes (default: fabtests.log in the build)")
    arguments = parser.parse_args()
    folders = [arguments.folder.resolve() / "bin", arguments.folder.resolve()]
    arguments.bin = next((f for f in folders if (f / "runfabtests.sh").exists()), None)
    if not arguments.bin:
        parser.error(f"there is no runfabtests.sh in {folders[0]} or {folders[1]}")
    return arguments


def all_but(prefix: str) -> str:
    """A POSIX pattern for the commands that do not start with the prefix."""
    shorter_or_other = (f"{prefix[:i]}([^{letter}]|$)" for i, letter in enumerate(prefix))
    return f"^({'|'.join(shorter_or_other)})"


def runner_command(arguments: argparse.Namespace, exclusions: list[str]) -> list[str]:
    command = [str(arguments.bin / "runfabtests.sh"), "-vv", "-p", str(arguments.bin)]
    command += ["-t", arguments.sets, "-T", str(arguments.timeout)]
    for pattern in exclusions + ([all_but(arguments.only)] if arguments.only else []):
        command += ["-e", pattern]
    weft = arguments.build.resolve() / "bin" / "weft"
    prefix = [str(weft), "run", "--"] if arguments.provider == "weft" else []
    return [*prefix, *command, arguments.provider]


def results_of(command: list[str], log: Path) -> Iterator[tuple[str, str]]:
    """Each test's name and result, as it ends."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        log.open("w", buffering=1) as kept,
        subprocess.Popen(
            command,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as runner,
    ):
        name = ""
        for line in runner.stdout or []:
            kept.write(line)
            if match := re.match(r'- name: +(.*?)( -p ".*")?$', line):
                name = match[1]
            elif match := re.match(r"  result: (\w+)", line):
                yield name, match[1]


def main() -> int:
    arguments = parse_arguments()
    net = Testnet.enter()
    net.lose(arguments.loss, udp_only=True)
    if arguments.links:
        os.environ["FI_WEFT_LINKS"] = arguments.links
    reasons = dict(read_exclusions(EXCLUSIONS)) if arguments.provider == "weft" else {}
    if arguments.loss:
        reasons.update(read_exclusions(LOSS_EXCLUSIONS))

    log = arguments.log or arguments.build / "fabtests.log"
    counts: Counter[str] = Counter()
    for name, result in results_of(net.on_first_host(runner_command(arguments, [*reasons])), log):
        if name.startswith(arguments.only or ""):
            counts[result] += 1
            why = [reason for pattern, reason in reasons.items() if re.search(pattern, name)]
            print(f"{result:9}{name}", *(f"  ({reason})" for reason in why[:1]), flush=True)

    print(f"\nThe output of those that failed or did not run is in {log}.")
    if arguments.loss:
        print(f"{net.counters()['dropped'].packets} UDP packets were dropped.")
    print(
        f"{counts['Pass']} passed, {counts['Fail']} failed, {counts['Notrun']} not run, "
        f"{counts['Excluded']} excluded, of {counts.total()}"
    )
    return 0 if counts["Pass"] and not counts["Fail"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CannotRun as reason:
        sys.exit(f"fabtests: {reason}")
