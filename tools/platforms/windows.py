"""Windows on x86-64: built for the MSVC target without Microsoft's SDK, and run under Wine."""

import json
import re
import shutil
from pathlib import Path

import workspace

TARGET = "x86_64-pc-windows-msvc"
TAGS = ["win_amd64"]
RUNTIME = Path(__file__).with_name("windows_runtime.s")
C_LIBRARIES = ["vcruntime140", "ucrtbase"]
SYSTEM_LIBRARIES = ["advapi32", "bcrypt", "dbghelp", "kernel32", "ntdll", "userenv", "ws2_32"]
# pip evaluates markers for this machine, and so misses what the test packages need on Windows.
WINDOWS_PACKAGES = ["colorama", "tzdata"]
ONE_TEST_IN = 3
CLUSTER_TESTS = [
    # Dask's scheduler waits for the coarse tick of Windows' clock, which Wine's does not have.
    "tests/test_dask.py::TestOnACluster",
    "tests/test_dask.py::test_a_worker_killed_mid_fit",
    # joblib's worker processes do not start under Wine.
    "tests/test_sklearn.py::test_grid_search_in_worker_processes",
]
# Python does not start under Wine if a standard stream is a file.
THROUGH_PIPES = ["bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat', "bash"]


def python_prefix() -> Path:
    packages = [f"python={workspace.PYTHON_VERSION}"]
    return workspace.conda_packages(f"{TARGET}/python", packages, "--platform=win-64")


def link(*arguments: workspace.Word) -> None:
    workspace.run(workspace.llvm("rust-lld"), "-flavor", "link", *arguments, "/machine:x64")


def exports(library: Path) -> set[str]:
    listing = workspace.output(workspace.llvm("llvm-readobj"), "--coff-exports", library)
    return set(re.findall(r"Name: (\w+)$", listing, re.MULTILINE))


def make_libraries(folder: Path) -> None:
    """Stands in for the SDK, with import libraries made from the DLLs of Python and Wine."""
    folder.mkdir()
    system = workspace.debian_package("wine64") / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"
    libraries = [python_prefix() / f"{name}.dll" for name in C_LIBRARIES]
    libraries += [system / f"{name}.dll" for name in SYSTEM_LIBRARIES]
    # The system has its own copies of parts of the C runtime, which a real build does not use.
    taken = {"__chkstk", "_fltused"}
    for library in libraries:
        names = exports(library) - taken
        taken |= names
        definition = folder / f"{library.stem}.def"
        definition.write_text("\n".join([f"LIBRARY {library.name}", "EXPORTS", *sorted(names)]))
        link("/lib", f"/def:{definition}", f"/out:{definition.with_suffix('.lib')}")
    for name in ["msvcrt", "legacy_stdio_definitions"]:
        (folder / f"{name}.lib").write_bytes(b"!<arch>\n")
    runtime = folder / "runtime.obj"
    zig = workspace.build_tools() / "ziglang/zig"
    workspace.run(zig, "clang", f"--target={TARGET}", "-c", RUNTIME, "-o", runtime)
    # Rust takes its random numbers from this library, which Wine 8 lacks.
    forward = "/export:ProcessPrng=advapi32.SystemFunction036"
    link("/dll", forward, runtime, f"/out:{folder / 'bcryptprimitives.dll'}")


def build(libraries: Path) -> Path:
    """Lays the package out as a wheel does. maturin would download the SDK."""
    inputs = ["runtime.obj", *(f"{name}.lib" for name in C_LIBRARIES)]
    flags = [f"-Lnative={libraries}", *(f"-Clink-arg={libraries / name}" for name in inputs)]
    variables = workspace.build_variables(TARGET, TAGS) | {
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join([f"-Clinker={workspace.llvm('rust-lld')}", *flags]),
        "PYO3_CROSS_PYTHON_VERSION": workspace.PYTHON_VERSION,
    }
    command = ["cargo", "build", "--release", "--locked", "-p", "seraplot-python", "--target", TARGET]
    command += [f"--manifest-path={workspace.SOURCES / 'Cargo.toml'}"]
    log = workspace.output(*command, "--message-format=json-render-diagnostics", variables=variables)
    messages = [json.loads(line) for line in log.splitlines()]
    bundles = [Path(message["out_dir"], "lapack") for message in messages if "out_dir" in message]
    (bundle,) = filter(Path.exists, bundles)

    package = workspace.FOLDER / TARGET / "wheel/seraplot"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(workspace.SOURCES / "python/seraplot", package)
    shutil.copytree(bundle, package / "lapack")
    shutil.copy(workspace.CARGO_OUTPUT / TARGET / "release/_native.dll", package / "_native.pyd")
    return package.parent


def wine(module_path: list[Path], library_path: list[Path]) -> tuple[Path, workspace.Variables]:
    """Wine's loader, and the variables that it and Python need."""
    root = workspace.debian_package("wine64")
    loader = root / "usr/lib/wine/wine64"
    # Debian's script of this name looks for the server where an installed package would have it.
    server = loader.with_name("wineserver")
    server.unlink()
    server.symlink_to("wineserver64")
    return loader, {
        "LD_LIBRARY_PATH": f"{root / 'usr/lib/x86_64-linux-gnu'}:{root / 'lib/x86_64-linux-gnu'}",
        "WINELOADER": loader,
        "WINEPREFIX": workspace.FOLDER / TARGET / "drives",
        "WINEDEBUG": "-all",
        # Microsoft's own C runtime, no offer to download Mono or Gecko, and no desktop menus.
        "WINEDLLOVERRIDES": "ucrtbase,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winemenubuilder.exe=",
        "WINEPATH": ";".join(f"Z:{folder}" for folder in library_path),
        "PYTHONPATH": ";".join(f"Z:{folder}" for folder in module_path),
    }


def check(pytest_options: list[str]) -> None:
    recipe = [RUNTIME.read_text(), C_LIBRARIES, SYSTEM_LIBRARIES]
    libraries = workspace.prepared(f"{TARGET}/libraries", recipe, make_libraries)
    prefix = python_prefix()
    # Python looks for an extension's libraries beside itself, and not on the path.
    shutil.copy(libraries / "bcryptprimitives.dll", prefix)
    wheel = build(libraries)
    packages = workspace.wheels(f"{TARGET}/packages", workspace.test_packages() + WINDOWS_PACKAGES, TAGS)
    loader, variables = wine([wheel, packages], [prefix / "Library/bin"])
    options = [f"--one-in={ONE_TEST_IN}", *(f"--deselect={test}" for test in CLUSTER_TESTS), *pytest_options]
    workspace.run_tests([*THROUGH_PIPES, loader, prefix / "python.exe"], variables, options)
