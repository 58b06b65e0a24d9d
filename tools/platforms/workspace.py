"""The folder that holds the cross compilers, emulators, builds and a copy of the sources."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("PLATFORMS_DIR") or CHECKOUT / "target/platforms").resolve()
SOURCES = FOLDER / "sources"
CARGO_OUTPUT = FOLDER / "cargo"
PYPROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
MATURIN, OPENBLAS = PYPROJECT["build-system"]["requires"]

# conda-forge has the standard library of every target at this version.
RUST_VERSION = "1.94.0"
HOST = "x86_64-unknown-linux-gnu"
TARGETS = ["aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"]

Word = str | Path
Variables = dict[str, Word]


class CheckError(Exception):
    """A build that is not as it should be."""


def run(*command: Word, variables: Variables | None = None, cwd: Path = FOLDER) -> None:
    subprocess.run(command, env=os.environ | (variables or {}), cwd=cwd, check=True)


def output(*command: Word, variables: Variables | None = None) -> str:
    return subprocess.check_output(command, env=os.environ | (variables or {}), encoding="utf-8")


def prepared(name: str, recipe: object, fill: Callable[[Path], None]) -> Path:
    """A subfolder, which `fill` makes unless it has already done so for the same recipe."""
    folder = FOLDER / name
    stamp = folder / ".recipe"
    if not stamp.exists() or stamp.read_text() != repr(recipe):
        print(f"Setting up {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        fill(folder)
        stamp.write_text(repr(recipe))
    return folder


def conda_packages(name: str, packages: list[str], *options: str) -> Path:
    create = ["micromamba", "create", "-q", "--yes", "--no-pyc", "--override-channels", "-c", "conda-forge"]
    return prepared(name, packages, lambda folder: run(*create, "--prefix", folder, *options, *packages))


def debian_package(package: str) -> Path:
    """Unpacks a package and those of its dependencies that this machine lacks. It needs no privileges."""

    def unpack(folder: Path) -> None:
        archives = folder / "archives"
        (archives / "partial").mkdir(parents=True)
        download = ["install", "-qq", "--download-only", "--reinstall", "--no-install-recommends", package]
        run("apt-get", "-o", "Debug::NoLocking=1", "-o", f"Dir::Cache::archives={archives}", *download)
        for archive in archives.glob("*.deb"):
            run("dpkg", "--extract", archive, folder)
        shutil.rmtree(archives)

    return prepared(package, package, unpack)


def wheels(name: str, packages: list[str], tags: list[str]) -> Path:
    """A folder of Python packages for the platforms with these tags, or else for this one."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    install += [f"--platform={tag}" for tag in tags]
    return prepared(name, [PYTHON_VERSION, packages], lambda folder: run(*install, "-t", folder, *packages))


def test_packages() -> list[str]:
    """The test group, less the packages with a marker, which pip would evaluate for this machine."""
    return [package for package in PYPROJECT["dependency-groups"]["test"] if ";" not in package]


def rust() -> Path:
    libraries = [f"rust-std-{target}={RUST_VERSION}" for target in [HOST, *TARGETS]]
    return conda_packages("rust", [f"rust={RUST_VERSION}", *libraries], "--no-deps")


def llvm(tool: str) -> Path:
    return rust() / "lib/rustlib" / HOST / "bin" / tool


def copy_sources() -> None:
    """Cargo judges files by their times, so builds from several checkouts go through one copy."""
    listing = output("git", "-C", CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    wanted = {SOURCES / name: CHECKOUT / name for name in listing.split("\0") if (CHECKOUT / name).is_file()}
    for stale in [path for path in SOURCES.rglob("*") if path.is_file() and path not in wanted]:
        stale.unlink()
    for copy, original in wanted.items():
        if not copy.exists() or copy.read_bytes() != original.read_bytes():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(original, copy)


def build_tools() -> Path:
    return wheels("tools", [MATURIN, "ziglang"], [])


def build_variables(target: str, tags: list[str]) -> Variables:
    return {
        "PATH": f"{rust() / 'bin'}:{build_tools() / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": f"{wheels(f'{target}/openblas', [OPENBLAS], tags)}:{build_tools()}",
        "CARGO_TARGET_DIR": CARGO_OUTPUT,
        "PYO3_PYTHON": Path(sys.executable).resolve(),
    }


def build_wheel(target: str, tags: list[str], *options: str) -> Path:
    """Builds the target's wheel as a release would. Returns the folder that it is unpacked in."""
    unpacked = FOLDER / target / "wheel"
    shutil.rmtree(unpacked, ignore_errors=True)
    command = ["maturin", "build", "--release", "--locked", "--target", target, "--out", unpacked, *options]
    run(*command, variables=build_variables(target, tags), cwd=SOURCES)
    (wheel,) = unpacked.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(unpacked)
    return unpacked


def run_tests(python: list[Word], variables: Variables, pytest_options: list[str]) -> None:
    options = ["-q", "-p", "no:cacheprovider", "-p", "tools.platforms.share"]
    run(*python, "-m", "pytest", *options, *pytest_options, variables=variables, cwd=SOURCES)
