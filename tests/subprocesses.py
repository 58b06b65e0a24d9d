"""Run a snippet in a new interpreter, for tests of threads, signals and memory that must start clean."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(
    sys.platform != "linux" or "UNDER_QEMU" in os.environ,
    reason="needs Linux's /proc and limits, which under QEMU are the emulator's",
)

# Reached only by a hang.
TIME_OUT_SECONDS = 120

PRELUDE = """
import json, os, sys
import numpy as np
import seraplot as sp

def report(value):
    print(json.dumps(value), flush=True)

def status_bytes(field):
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith(field))

def peak_growth(call):
    with open("/proc/self/clear_refs", "w") as marks:
        marks.write("5")  # resets the high-water mark
    before = status_bytes("VmRSS")
    call()
    return status_bytes("VmHWM") - before
"""


def run_python(snippet, imports="", **variables):
    """The value that the snippet passes to `report`. A variable set to None is removed.

    `imports` runs before anything else is imported.
    """
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    finished = subprocess.run(
        [sys.executable, "-c", imports + PRELUDE + textwrap.dedent(snippet)],
        env=environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=TIME_OUT_SECONDS,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])
