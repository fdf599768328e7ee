"""Runs clang-tidy cheaply.

Most of its time goes into system headers, so neighbouring files are joined into one batch that
reads them once. Files whose private names clash are moved to another batch. A file that passed is
not checked again until it, a header of the project's that it includes, or the checks change.
"""

import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sources import INCLUDE_ROOTS, ROOT, includes, with_all_includes

BATCH_SIZE = 16
HEADERS = (".h", ".hpp")
CONFIGURATION = ROOT / ".clang-tidy"
BUILD = ROOT / "build" / "lint"

# The path-sensitive analysis is slow on test macros, and the sanitizers cover that code.
NOT_IN_TESTS = "-clang-analyzer-*"

Command = Callable[[str, list[str]], list[str]]  # from a file and its compiler flags


def language_of(file: Path) -> str:
    return "c" if file.suffix in (".c", ".h") else "c++"


def compiler_flags() -> dict[str, list[str]]:
    """For each language, the definitions and include folders of all the build's files together."""
    flags: dict[str, dict[str, None]] = {"c": {}, "c++": {}}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
        wanted = (word for word in words if word.startswith(("-D", "-I", "-isystem", "-std=")))
        flags[language_of(Path(entry["file"]))].update(dict.fromkeys(wanted))
    common = ["-w", "-ferror-limit=0", *(f"-I{folder}" for folder in INCLUDE_ROOTS)]
    return {language: ["-x", language, *own, *common] for language, own in flags.items()}


def kind_of(file: Path) -> tuple[str, bool]:
    """Files of one kind can share a batch."""
    return language_of(file), file.is_relative_to(ROOT / "tests")


def batches_of(files: Sequence[Path]) -> list[list[Path]]:
    batches = []
    for _, group in itertools.groupby(sorted(files, key=kind_of), key=kind_of):
        members = list(group)
        sources = [file for file in members if file.suffix not in HEADERS]
        count = -(-len(sources) // BATCH_SIZE) or 1
        ends = [len(members) * i // count for i in range(count + 1)]
        batches += [members[start:end] for start, end in itertools.pairwise(ends)]
    return batches


@dataclass(frozen=True)
class Joined:
    """Several files as one. Sources are copied in, since some checks see only the main file."""

    path: Path
    origins: list[tuple[Path, int]]  # for each line

    @staticmethod
    def write(files: Sequence[Path], folder: str) -> "Joined":
        lines, origins = [], []
        for file in sorted(files, key=lambda file: file.suffix not in HEADERS):
            own = [f'#include "{file}"'] if file.suffix in HEADERS else file.read_text().split("\n")
            lines += own
            origins += [(file, number) for number in range(1, len(own) + 1)]
        path = Path(folder) / "batch"
        path.write_text("\n".join(lines) + "\n")
        return Joined(path, origins)

    def restore_places(self, output: str) -> str:
        def original(match: re.Match[str]) -> str:
            file, line = self.origins[int(match[1]) - 1]
            return f"{file}:{line}"

        return re.sub(re.escape(str(self.path)) + r":(\d+)", original, output)


class Tidy:
    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.flags = compiler_flags()
        version = subprocess.check_output(["clang-tidy", "--version"], text=True)
        self.setup = [version, CONFIGURATION.read_text(), Path(__file__).read_text()]

    def stamp(self, file: Path) -> Path:
        """The file in the cache that says that this one passed as it is now."""
        parts = [*self.setup, *self.flags[language_of(file)], str(file)]
        parts += [each.read_text() for each in sorted(with_all_includes(file))]
        text = "\0".join(parts).replace(str(ROOT), "")  # so that all checkouts share the cache
        return self.cache / hashlib.sha256(text.encode()).hexdigest()

    def run_on_joined(self, files: Sequence[Path], command: Command) -> tuple[bool, str]:
        own_folders = sorted({f"-iquote{file.parent}" for file in files})
        with tempfile.TemporaryDirectory() as folder:
            joined = Joined.write(files, folder)
            words = command(str(joined.path), [*self.flags[language_of(files[0])], *own_folders])
            result = subprocess.run(words, capture_output=True, text=True, check=False)
            return result.returncode == 0, joined.restore_places(result.stdout + result.stderr)

    def compile_joined(self, files: Sequence[Path]) -> tuple[bool, str]:
        return self.run_on_joined(
            files, lambda path, flags: ["clang", "-fsyntax-only", *flags, path]
        )

    def compile_alone(self, file: Path) -> str:
        """Returns the errors."""
        stamp = self.stamp(file).with_suffix(".alone")
        if stamp.exists():
            return ""
        command = ["clang", "-fsyntax-only", *self.flags[language_of(file)], "-ferror-limit=3"]
        result = subprocess.run([*command, str(file)], capture_output=True, text=True, check=False)
        if result.returncode == 0:
            stamp.touch()
            return ""
        return result.stderr.replace(f"{ROOT}/", "") or f"{file} does not compile alone"

    def split_clashes(self, files: Sequence[Path]) -> Iterator[Sequence[Path]]:
        """Parts that each compile as one file, or are a single file."""
        if len(files) > 1:
            compiles, output = self.compile_joined(files)
            if not compiles:
                blamed = [file for file in files if has_error(file, output)]
                if len(blamed) in (0, len(files)):
                    blamed = list(files[len(files) // 2 :])
                yield from self.split_clashes([file for file in files if file not in blamed])
                yield from self.split_clashes(blamed)
                return
        yield files

    def check(self, files: Sequence[Path]) -> str:
        """Returns the findings."""
        stamps = {file: self.stamp(file) for file in files}
        checks = [f"--checks={NOT_IN_TESTS}"] if kind_of(files[0])[1] else []
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", *checks]
        passed, output = self.run_on_joined(
            files, lambda path, flags: [*command, path, "--", *flags]
        )
        guilty = [f for f in files if any(has_error(each, output) for each in with_all_includes(f))]
        for file in files:
            if passed or (guilty and file not in guilty and "clang-diagnostic-" not in output):
                stamps[file].touch()
        findings = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", output)
        return "" if passed else findings or "clang-tidy failed without a word\n"


def has_error(file: Path, output: str) -> bool:
    return bool(re.search(rf"^{re.escape(str(file))}:\d+:\d+: (fatal )?error", output, re.M))


def headers_agree(files: Sequence[Path], cache: Path) -> bool:
    """Two types of one name in different headers link without a word, and then corrupt memory."""
    headers = [f for f in files if f.suffix == ".hpp" and f.is_relative_to(ROOT / "src")]
    if not headers:
        return True
    compiles, output = Tidy(cache).compile_joined(headers)
    print(output.replace(f"{ROOT}/", ""), end="", flush=True)
    return compiles


def missing_includes(files: Sequence[Path], cache: Path) -> list[str]:
    """Compiles each product file alone, since batches and unity builds hide what it lacks."""
    cache.mkdir(parents=True, exist_ok=True)
    product = [f for f in files if f.relative_to(ROOT).parts[0] in ("src", "include")]
    # A header that stands first in a source is checked with that source.
    checked = {
        header
        for source in product
        if source.suffix not in HEADERS
        for _, header in includes(source)[:1]
        if header == source.with_suffix(".hpp")
    }
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = pool.map(Tidy(cache).compile_alone, (f for f in product if f not in checked))
        return list(filter(None, errors))


def passes(files: Sequence[Path], cache: Path) -> bool:
    cache.mkdir(parents=True, exist_ok=True)
    tidy = Tidy(cache)
    changed = [file for file in files if not tidy.stamp(file).exists()]
    print(f"clang-tidy: {len(changed)} files, and {len(files) - len(changed)} that passed before")
    clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        parts = pool.map(lambda batch: list(tidy.split_clashes(batch)), batches_of(changed))
        for findings in pool.map(tidy.check, itertools.chain.from_iterable(parts)):
            print(findings.replace(f"{ROOT}/", ""), end="", flush=True)
            clean &= not findings
    return clean
