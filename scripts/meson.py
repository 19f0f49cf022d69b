#!/usr/bin/env python3
"""Runs Meson with Clang and LLD, through ccache if it is installed. pip uses this too."""

import os
import shutil
import sys

cache = shutil.which("ccache") or ""
arguments = ["meson", *sys.argv[1:]]
if cache and "setup" in arguments:
    arguments.append("-Db_pch=false")  # ccache would not keep what is compiled with one
tools = {"CC": f"{cache} clang-22", "CXX": f"{cache} clang++-22"}
os.execvpe("meson", arguments, os.environ | tools | {"CC_LD": "lld-22", "CXX_LD": "lld-22"})
