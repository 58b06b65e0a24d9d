"""A stand-in for NVIDIA's driver and libraries that computes on the host.

It runs the host code of the CUDA backend where there is no GPU. New memory holds NaN, every access must lie
in a live allocation, and limits on grids and leading dimensions are checked. The kernels are rewritten from
their contracts, so it says nothing of the real ones, or of speed.

| Variable | Meaning |
|---|---|
| STANDIN_SM | The compute capability times ten: 80 |
| STANDIN_DRIVER | The driver's CUDA version: 13000 |
| STANDIN_POOLS | 0 for a GPU without memory pools |
| STANDIN_TAKEN | 1 for a GPU that another process holds in exclusive mode |
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from subprocesses import run_python

SOURCES = Path(__file__).parent
COMPILER = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
CORE = "libstandin.so"
# A real toolkit, such as the one that torch brings, would be taken where a test's own does not suit.
HIDE_REAL_WHEELS = """
import importlib.metadata

def files_of_standins(name, files=importlib.metadata.files):
    return [file for file in files(name) if "cuda-standin" in file.locate().resolve().parts]

importlib.metadata.files = files_of_standins
"""


def obstacle():
    """Why the stand-in cannot be built here, or None."""
    if sys.platform != "linux":
        return "the CUDA stand-in needs Linux"
    if not shutil.which(COMPILER):
        return f"the CUDA stand-in needs a C++ compiler, and {COMPILER} was not found"
    if not importlib.util.find_spec("scipy_openblas32"):
        return "the CUDA stand-in needs the package scipy-openblas32"
    return None


def environment(release=13000, **settings):
    """The variables under which a new process finds the stand-in. `sm=90` sets STANDIN_SM."""
    variables = {f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
    search_path = os.pathsep.join(filter(None, [str(toolkit(release)), os.environ.get("LD_LIBRARY_PATH")]))
    return variables | {
        "LD_LIBRARY_PATH": search_path,
        "CUDA_VISIBLE_DEVICES": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }


def run_on_standin(snippet, **machine):
    """`run_python` on the stand-in. The keywords are those of `environment`."""
    return run_python(snippet, HIDE_REAL_WHEELS, **environment(**machine))


def toolkit(release):
    """A folder with a driver and the libraries of this release, such as 12040 for CUDA 12.4."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]pp"))))
    digest.update(Path(__file__).read_bytes())
    root = SOURCES.parents[1] / "target" / "cuda-standin" / digest.hexdigest()[:16]
    core = _built(root / "core", _build_core)
    return _built(root / str(release), lambda folder: _build_toolkit(folder, core, release))


def install_wheels(site, release):
    """Puts the libraries of a release of CUDA 12 in the folder `site`, as NVIDIA's wheels do."""
    for name in ("nvrtc", "cublas", "cusparse", "cusolver"):
        (library,) = toolkit(release).glob(f"lib{name}.so.*")
        package = "cuda_nvrtc" if name == "nvrtc" else name
        link = site / "nvidia" / package / "lib" / library.name
        link.parent.mkdir(parents=True)
        link.symlink_to(library)
        record = site / f"nvidia_{package}_cu12-12.dist-info" / "RECORD"
        record.parent.mkdir()
        record.write_text(f"{link.relative_to(site)},,\n")


def _built(folder, build):
    import fcntl

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            build(folder)
            (folder / "done").touch()
    return folder


def _link(library, *inputs):
    options = f"-Wl,-z,nodelete,--no-as-needed,-soname,{library.name},-rpath,$ORIGIN:$ORIGIN/../core"
    subprocess.run([COMPILER, *FLAGS, "-shared", options, *inputs, "-o", library], check=True)


def _build_core(folder):
    # OpenBLAS under a name of the same length, so that it is not the package's own, and threadpoolctl does
    # not list it.
    name, alias = "libscipy_openblas.so", "libstandin_blas00.so"
    (original,) = (file for file in importlib.metadata.files("scipy-openblas32") if file.name == name)
    blas = folder / alias
    blas.write_bytes(original.read_binary().replace(f"{name}\0".encode(), f"{alias}\0".encode()))
    for needed in original.locate().parent.glob("lib[gq]*.so*"):
        shutil.copy(needed, folder)
    parts = sorted(set(SOURCES.glob("*.cpp")) - {SOURCES / "toolkit.cpp"})
    _link(folder / CORE, "-march=native", *parts, blas)


def _build_toolkit(folder, core, release):
    major, code = release // 1000, folder / "toolkit.o"
    source = SOURCES / "toolkit.cpp"
    subprocess.run([COMPILER, *FLAGS, f"-DRELEASE={release}", "-c", source, "-o", code], check=True)
    versions = {"nvrtc": major, "nvJitLink": major, "cublasLt": major, "cublas": major}
    versions |= {"cusparse": 12, "cusolver": major - 1}
    libraries = [folder / f"lib{name}.so.{version}" for name, version in versions.items()]
    # A symbol is also sought in what a library depends on, so each of these offers all of the core.
    for library in libraries:
        _link(library, code, core / CORE)
    # Loading the driver loads them too, and cuda-pathfinder prefers what is loaded to a real toolkit.
    _link(folder / "libcuda.so", core / CORE, *libraries)
