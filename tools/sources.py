"""The project's files, and what each C or C++ file includes."""

import functools
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
INCLUDE_ROOTS = [ROOT / "src", ROOT / "include", ROOT / "tests"]


def project_files() -> list[Path]:
    """Every file that git tracks or would track."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({ROOT / name for name in names if (ROOT / name).is_file()})


@functools.cache
def includes(file: Path) -> list[tuple[int, Path]]:
    """The project's own files that this one includes, each with its line number."""
    found = []
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        if match := INCLUDE.match(line):
            candidates = (folder / match[1] for folder in [file.parent, *INCLUDE_ROOTS])
            if header := next(filter(Path.is_file, candidates), None):
                found.append((number, header.resolve()))
    return found


def with_all_includes(file: Path) -> set[Path]:
    reached, waiting = {file}, [file]
    while waiting:
        new = {header for _, header in includes(waiting.pop())} - reached
        reached |= new
        waiting += new
    return reached
