"""Linux on arm64: run under QEMU, on the oldest glibc that the wheel's tag promises."""

import compileall
import os
import re
import shlex
from pathlib import Path

import loops
import workspace

TARGET = "aarch64-unknown-linux-gnu"
GLIBC_MINOR = 28
TAGS = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, GLIBC_MINOR + 1))]
# The processor of AWS Graviton2 and Ampere Altra.
CPU = "neoverse-n1"
ONE_TEST_IN = 6


def interpreter(module_path: list[Path]) -> Path:
    """A script that stands in for Python, so that subprocesses are emulated too."""
    qemu = workspace.debian_package("qemu-user-static") / "usr/bin/qemu-aarch64-static"
    packages = [f"python={workspace.PYTHON_VERSION}", "libstdcxx", f"sysroot_linux-aarch64=2.{GLIBC_MINOR}"]
    prefix = workspace.conda_packages(f"{TARGET}/python", packages, "--platform=linux-aarch64")
    command = [qemu, "-cpu", CPU, "-L", prefix / "aarch64-conda-linux-gnu/sysroot"]
    command += ["-E", f"PYTHONHOME={prefix}", "-E", f"PYTHONPATH={os.pathsep.join(map(str, module_path))}"]
    command += ["-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"]
    # It may name an x86 processor.
    command += ["-U", "OPENBLAS_CORETYPE"]
    python = shlex.quote(str(prefix / "bin/python"))
    script = workspace.FOLDER / TARGET / "emulated-python"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} -0 "$0" {python} "$@"\n')
    script.chmod(0o755)
    return script


def check(pytest_options: list[str]) -> None:
    wheel = workspace.build_wheel(TARGET, TAGS, "--zig", f"--compatibility=manylinux_2_{GLIBC_MINOR}")
    loops.check(wheel / "seraplot/_native.abi3.so", loops.ARM64, workspace.llvm("llvm-objdump"))
    # Importing onnxruntime crashes under QEMU.
    names = [name for name in workspace.test_packages() if name != "onnxruntime"]
    packages = workspace.wheels(f"{TARGET}/packages", names, TAGS)
    # Bytecode is the same on every processor, and slow to make under emulation.
    compileall.compile_dir(packages, rx=re.compile("/tests/"), quiet=2)
    python = interpreter([wheel, packages])
    # The guide and the example on serving import onnxruntime, and cargo builds for the host.
    options = [f"--one-in={ONE_TEST_IN}", "-k", "not serving and not rust_program", *pytest_options]
    workspace.run_tests([python], {"UNDER_QEMU": "1"}, options)
