"""Counts instructions per 8 B message for Weft and for libfabric's efa provider, on the EFA model.

A message's count covers its sender and its receiver, in every thread. It leaves out the measuring
program, and the model's library with all that it calls. The method is in
docs/internals/efa-model.md.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PROVIDERS = ("weft", "efa")
PROGRAM = "efa_messages"
PATTERNS = {
    "send": "ping-pong, fi_tsend",
    "inject": "ping-pong, fi_tinject",
    "stream": "windows of 64, in order",
    "shuffled": "windows of 64, shuffled",
    "poll": "an empty fi_cq_read",
}


@dataclass
class Profile:
    instructions: int = 0
    verbs_calls: int = 0
    polls: int = 0
    packets: int = 0
    functions: Counter[str] = field(default_factory=Counter)


def read_profile(text: str) -> Profile:
    """Reads a callgrind dump. The line after `calls=` holds a call's inclusive cost."""
    profile = Profile()
    caller = callee = function = ""
    calls: int | None = None
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key == "ob":
            caller = callee = Path(value).name
        elif key == "cob":
            callee = Path(value).name
        elif key == "fn":
            function = value
        elif key == "calls":
            calls = int(value.split()[0])
        elif line[:1].isdigit():
            cost = int([*line.split(), "0"][1])
            if calls is None and caller != PROGRAM:
                profile.instructions += cost
                if not is_model(caller):
                    profile.functions[function] += cost
            elif calls is not None and is_model(callee) and not is_model(caller):
                profile.instructions -= cost
                profile.verbs_calls += calls
            elif calls is not None and is_model(caller) and not is_model(callee):
                profile.functions["(the C library, called by the model)"] -= cost
            callee, calls = caller, None
    return profile


def is_model(library: str) -> bool:
    return library.startswith("libibverbs.so")


def run(arguments: argparse.Namespace, provider: str, delay: str) -> dict[str, Profile]:
    build = arguments.build.resolve()
    variables = {
        "LD_LIBRARY_PATH": str(arguments.libfabric),
        "LD_BIND_NOW": "1",
        "FI_PROVIDER": provider,
        "FI_PROVIDER_PATH": str(next(build.glob("lib*/**/libweft-fi.so")).parent),
        "FI_WEFT_LINKS": "verbs",
        "FI_EFA_ENABLE_SHM_TRANSFER": "0",
        "EFA_MODEL_SEED": "1",
        "EFA_MODEL_DELAY": delay,
        "EFA_MODEL_PIN": "0",
    }
    with tempfile.TemporaryDirectory(dir=build) as folder:
        command = [str(build / "efa-model/efa-model"), "--", "valgrind", "--tool=callgrind"]
        command += ["--instr-atstart=no", "--compress-strings=no", "--compress-pos=no"]
        command += [f"--callgrind-out-file={folder}/dump", str(build / "bench" / PROGRAM)]
        command += [provider, str(arguments.messages)]
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            sys.exit(f"{provider} failed on the model:\n{result.stderr}")
        profiles = {}
        for dump in Path(folder).glob("dump.*"):
            text = dump.read_text()
            profiles[re.findall(r"Client Request: (\w+)", text)[0]] = read_profile(text)
    for name, polls, packets in (line.split() for line in result.stdout.splitlines()):
        profiles[name].polls, profiles[name].packets = int(polls), int(packets)
        if name != "poll" and int(packets) == 0:
            sys.exit(f"{provider} sent nothing through the model")
    return profiles


def measure(arguments: argparse.Namespace, provider: str) -> dict[str, Profile]:
    return run(arguments, provider, "0") | {"shuffled": run(arguments, provider, "1ms")["stream"]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/release")
    parser.add_argument("--libfabric", type=Path, default=CACHE / "weft/openmpi5/lib")
    parser.add_argument("--messages", type=int, default=2048, help="a multiple of 128")
    parser.add_argument("--functions", choices=PATTERNS, help="show where Weft's count goes")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    for program in ("efa-model/efa-model", f"bench/{PROGRAM}"):
        if not (arguments.build / program).exists():
            parser.error(f"{arguments.build / program} is not built; {PROGRAM} needs valgrind")
    if not (arguments.libfabric / "libfabric.so.1").exists():
        parser.error(f"{arguments.libfabric} has no libfabric; ./dev test compat installs it")
    return arguments


def report(arguments: argparse.Namespace, profiles: dict[str, dict[str, Profile]]) -> None:
    rows = [
        {"pattern": pattern, "provider": provider}
        | {
            figure: getattr(profiles[provider][pattern], figure) / arguments.messages
            for figure in ("instructions", "verbs_calls", "polls", "packets")
        }
        for pattern in PATTERNS
        for provider in PROVIDERS
    ]
    if arguments.json:
        print(json.dumps(rows, indent=2))
        return
    print(f"{'per message':26}provider  instructions  verbs calls  polls  packets")
    for row in rows:
        layout = "{provider:8}{instructions:14.0f}{verbs_calls:13.2f}{polls:7.2f}{packets:9.2f}"
        print(f"{PATTERNS[row['pattern']]:26}{layout.format_map(row)}")
    if arguments.functions:
        print()
        for name, cost in profiles["weft"][arguments.functions].functions.most_common():
            if abs(cost) >= 5 * arguments.messages:
                print(f"{cost / arguments.messages:6.0f}  {name[:110]}")


def main() -> None:
    arguments = parse_arguments()
    profiles = {provider: measure(arguments, provider) for provider in PROVIDERS}
    report(arguments, profiles)
    for pattern, weft in profiles["weft"].items():
        if pattern != "poll" and weft.instructions > profiles["efa"][pattern].instructions:
            sys.exit(f"Weft needs more instructions than efa for {PATTERNS[pattern]}")


if __name__ == "__main__":
    main()
