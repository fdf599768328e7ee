"""Sums up a JUnit file from ctest, with the reason for each skip. In CI a skip is a failure."""

import os
import re
import sys
from xml.etree import ElementTree


def skip_reason(case: ElementTree.Element) -> str:
    # GoogleTest gives the reason on the line after "Skipped", and the MPI driver on the same one.
    # The rigs just end with it.
    output = case.findtext("system-out", "").strip()
    match = re.search(r"Skipped:?\s+(.+)", output) or re.search(r"(.+)\Z", output)
    return match[1] if match else "it is disabled, or gave no reason"


def is_skip(case: ElementTree.Element) -> bool:
    if case.get("status") == "run":  # perhaps a program that holds many GoogleTest cases
        return "[  SKIPPED ]" in case.findtext("system-out", "")
    skipped = case.find("skipped")  # ctest also files a missing program under this
    return case.get("status") == "disabled" or (
        skipped is not None and skipped.get("message", "").startswith("SKIP_")
    )


def main() -> int:
    cases = list(ElementTree.parse(sys.argv[1]).iter("testcase"))
    skips = [case for case in cases if is_skip(case)]
    passed = sum(case.get("status") == "run" and not is_skip(case) for case in cases)
    failed = len(cases) - passed - len(skips)
    for case in skips:
        print(f"skipped {case.get('name')}: {skip_reason(case)}")
    skips_fail = bool(skips and os.environ.get("CI"))
    if skips_fail:
        print("In CI every test must run, so these skips fail the run.")
    print(f"{passed} passed, {failed} failed, {len(skips)} skipped")
    return 1 if failed or skips_fail else 0


if __name__ == "__main__":
    sys.exit(main())
