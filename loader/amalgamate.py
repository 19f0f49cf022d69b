"""Joins the loader's sources into one ingot.c, which needs only ingot.h beside it."""

import argparse
import re
from pathlib import Path

FOLDER = Path(__file__).parent

OPENING = """\
/* The Ingot loader in one file, generated from its sources. Apache-2.0.
 *
 * Compile it as C99 or later. These macros choose what it holds:
 *
 *   INGOT_CORE_ONLY      the freestanding core, which needs no library at all
 *   INGOT_BRIEF_ERRORS   with the core only: short, fixed messages, for 2 KB less code
 *   INGOT_NO_THREADS, INGOT_NO_CUDA, INGOT_NO_OPENCL
 *   INGOT_WITH_ZSTD      ingot_zstd_decompress; link with -lzstd
 *   INGOT_WITH_ED25519   ingot_ed25519_verify; link with -lsodium
 *   INGOT_CALLBACKS_ONLY nothing but those two
 */
#if !defined(INGOT_CORE_ONLY) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif

#define INGOT_ONE_FILE

#include "ingot.h"
"""

BEGIN_THUMB = """
/* In 32-bit Arm's wide instructions the core would be a third larger. */
#if defined(__clang__) && defined(__arm__) && !defined(__thumb__) && __ARM_ARCH_ISA_THUMB == 2
#define INGOT_IN_THUMB
#pragma clang attribute push(__attribute__((target("thumb"))), apply_to = function)
#endif
"""
END_THUMB = """
#ifdef INGOT_IN_THUMB
#pragma clang attribute pop
#endif
"""

OMITTED_BY = {  # a file, or a folder
    "threads.c": "INGOT_NO_THREADS",
    "cgroup.c": "INGOT_NO_THREADS",
    "cuda": "INGOT_NO_CUDA",
    "opencl": "INGOT_NO_OPENCL",
}
ADDED_BY = {"platform/zstd.c": "INGOT_WITH_ZSTD", "platform/ed25519.c": "INGOT_WITH_ED25519"}


def expand(path: Path, seen: set[Path]) -> str:
    """A file's text, with each of our headers in place of the first line that includes it."""
    seen.add(path)

    def include(match: re.Match[str]) -> str:
        header = (FOLDER.parent if "/" in match[1] else FOLDER / "include") / match[1]
        return "" if header in seen else expand(header, seen)

    text = re.sub(r'^#include "(.+)"\n', include, path.read_text("utf-8"), flags=re.MULTILINE)
    return f"\n/* ==== {path.name} ==== */\n\n{text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--depfile", type=Path, required=True)
    parser.add_argument("--core", type=Path, nargs="+", required=True)
    parser.add_argument("--host", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()

    seen = {FOLDER / "include/ingot.h"}
    text = OPENING + "\n#ifndef INGOT_CALLBACKS_ONLY\n"
    text += BEGIN_THUMB + "".join(expand(path, seen) for path in arguments.core) + END_THUMB
    text += "\n#ifndef INGOT_CORE_ONLY\n"
    text += expand(FOLDER / "platform/platform.h", seen)  # outside any one file's conditions
    for path in arguments.host:
        macro = OMITTED_BY.get(path.name) or OMITTED_BY.get(path.parent.name)
        part = expand(path, seen)
        text += f"\n#ifndef {macro}\n{part}#endif\n" if macro else part
    text += "#endif\n#endif\n"
    for name, macro in ADDED_BY.items():
        text += f"\n#ifdef {macro}\n{expand(FOLDER / name, seen)}#endif\n"

    arguments.output.write_text(text, "utf-8")
    sources = " ".join(str(path).replace(" ", "\\ ") for path in sorted(seen))
    arguments.depfile.write_text(f"{arguments.output}: {sources}\n", "utf-8")


if __name__ == "__main__":
    main()
