"""Builds this platform's wheel into dist/, and tests it with the oldest and the newest NumPy.

Run it on the oldest supported Python, as the oldest NumPy has wheels for no other.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import licences

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# Zig links against this glibc, whichever the machine has.
LINUX_OPTIONS = ["--zig", "--compatibility", "manylinux_2_28"]

(NUMPY_FLOOR,) = PYPROJECT["project"]["dependencies"]
TEST_PACKAGES = PYPROJECT["dependency-groups"]["test"]
# A later pyarrow may need NumPy 2 without declaring it, and then breaks Dask and scikit-learn too.
OLDEST_PACKAGES = [*TEST_PACKAGES, "pyarrow<22"]
# These need Numba, which lags behind NumPy.
NEWEST_PACKAGES = [package for package in TEST_PACKAGES if package not in ("dask-ml", "scanpy", "sparse")]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def run_module(*arguments: str | Path) -> None:
    run(sys.executable, "-m", *arguments)


def build(scratch: Path) -> Path:
    options = LINUX_OPTIONS if sys.platform == "linux" else []
    run_module("maturin", "build", "--release", "--locked", "--out", scratch, *options)
    (bare,) = scratch.glob("*.whl")
    run_module("wheel", "unpack", bare, "--dest", scratch)
    (dist_info,) = scratch.glob("*/*.dist-info")
    licences.gather(dist_info / "licenses")
    (ROOT / "dist").mkdir(exist_ok=True)
    run_module("wheel", "pack", dist_info.parent, "--dest-dir", ROOT / "dist")
    return ROOT / "dist" / bare.name


def check_manylinux_tag(wheel: Path, scratch: Path) -> None:
    """maturin audits the extension alone. This fails if the bundled LAPACK needs more than the tag allows."""
    tag = wheel.stem.rpartition("-")[2]
    run_module("auditwheel", "repair", "--plat", tag, "--only-plat", "--wheel-dir", scratch, wheel)


def passes_tests(wheel: Path, base_python: str, environment: Path, numpy: str, packages: list[str]) -> bool:
    run(base_python, "-m", "venv", "--without-pip", environment)
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    install = ["pip", "--python", python, "install", "--quiet", "--no-compile", "--prefer-binary"]
    run_module(*install, wheel, numpy)
    # Pinned, or pip could change it to suit an optional package.
    installed = licences.output(python, "-c", "import numpy; print(f'numpy=={numpy.__version__}')")
    run_module(*install, installed, *packages)
    print(f"Testing {wheel.name} with {installed} on {licences.output(python, '--version')}", flush=True)
    tests = subprocess.run([python, "-m", "pytest", "-q", ROOT / "tests"], cwd=environment, check=False)
    return tests.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--newest-python", default=sys.executable, help="the interpreter for the newest NumPy"
    )
    newest_python = parser.parse_args().newest_python
    # The build takes LAPACK, Zig and patchelf from this interpreter's packages.
    os.environ["PYO3_PYTHON"] = sys.executable
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        wheel = build(scratch)
        if sys.platform == "linux":
            check_manylinux_tag(wheel, scratch / "audited")
        oldest_numpy = NUMPY_FLOOR.replace(">=", "==")
        passed = [
            passes_tests(wheel, sys.executable, scratch / "oldest", oldest_numpy, OLDEST_PACKAGES),
            passes_tests(wheel, newest_python, scratch / "newest", "numpy", NEWEST_PACKAGES),
        ]
    if not all(passed):
        sys.exit(f"{wheel} failed its tests: do not release it")
    print(f"{wheel} passed its tests")


if __name__ == "__main__":
    main()
