#!/usr/bin/env python3
"""Adds up JUnit reports and prints one line: N passed, N failed, N skipped."""

import argparse
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def is_cut_short(suite: ElementTree.Element) -> bool:
    """Of a C++ test that hung or died, Meson lists only the cases that had ended."""
    output = suite.findtext("system-out", "")
    return re.search(r"^ok \d", output, re.M) is not None and not re.search(r"^1\.\.", output, re.M)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="*")
    parser.add_argument("--failed", type=int, default=0, help="failures that no report holds")
    options = parser.parse_args()
    counts = Counter(failed=options.failed)
    for report in options.reports:
        tree = ElementTree.parse(report)
        counts.update(map(outcome, tree.iter("testcase")))
        counts["failed"] += sum(map(is_cut_short, tree.iter("testsuite")))
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main()
