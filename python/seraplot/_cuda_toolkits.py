"""Where CUDA's libraries may be installed. The native module takes the first set that suits the GPU."""

import functools
import importlib
import importlib.metadata
import re
from contextlib import suppress
from typing import NamedTuple

LIBRARIES = ("nvrtc", "cublas", "cusparse", "cusolver")
DEPENDENCIES = ("nvrtc-builtins", "nvJitLink", "cublasLt")
WHEELS = ("cuda-nvrtc", "nvjitlink", "cublas", "cusparse", "cusolver")


class Installation(NamedTuple):
    dependencies: list[str]
    nvrtc: str | None = None
    cublas: str | None = None
    cusparse: str | None = None
    cusolver: str | None = None


@functools.cache
def installations() -> list[Installation]:
    # cuda-pathfinder cannot be asked for a version, and torch's may not suit this driver or GPU.
    return [_from_pathfinder(), _from_wheels(""), _from_wheels("-cu12")]


def _from_pathfinder() -> Installation:
    paths = {}
    for name in LIBRARIES:
        # The native module names a library that no installation has.
        with suppress(ImportError, RuntimeError, OSError):
            paths[name] = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path
    return Installation([], **paths)


def _from_wheels(suffix: str) -> Installation:
    paths = {}
    for wheel in WHEELS:
        with suppress(importlib.metadata.PackageNotFoundError):
            for file in importlib.metadata.files(f"nvidia-{wheel}{suffix}") or ():
                if match := re.fullmatch(
                    r"lib([A-Za-z-]+)\.so[.0-9]+|([A-Za-z-]+?)(?:64)?_[0-9_]+\.dll", file.name
                ):
                    paths[match[1] or match[2]] = str(file.locate())
    dependencies = [paths[name] for name in DEPENDENCIES if name in paths]
    return Installation(dependencies, *map(paths.get, LIBRARIES))
