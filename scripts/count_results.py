#!/usr/bin/env python3
"""Adds up JUnit reports and prints one line: N passed, N failed, N skipped."""

import argparse
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="*")
    parser.add_argument("--failed", type=int, default=0, help="failures that no report holds")
    options = parser.parse_args()
    counts = Counter(failed=options.failed)
    for report in options.reports:
        counts.update(map(outcome, ElementTree.parse(report).iter("testcase")))
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main()
