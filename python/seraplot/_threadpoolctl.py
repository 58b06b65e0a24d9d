"""Lets threadpoolctl see and limit the native threads, without importing it."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from . import _native

MODULE = "threadpoolctl"


def register_when_loaded() -> None:
    if MODULE in sys.modules:
        # Unlike sys.modules, this waits for another thread that is still importing it.
        _register(__import__(MODULE))
    elif find_spec(MODULE):
        sys.meta_path.insert(0, _Finder())


def _register(threadpoolctl: Any) -> None:
    # Versions before 3.2 know only their built-in libraries.
    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        # Callers limit "blas" to keep linear algebra from oversubscribing their workers.
        user_api = "blas"
        internal_api = "seraplot"
        filename_prefixes = (os.path.basename(_native.__file__).lower(),)
        check_symbols = ("seraplot_get_threads", "seraplot_set_threads")

        def get_num_threads(self) -> int:
            return int(self.dynlib.seraplot_get_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.seraplot_set_threads(int(num_threads))

        def get_version(self) -> str:
            return _native.__version__

    threadpoolctl.register(Controller)


class _Finder:
    """Waits for threadpoolctl, which has no entry points, and whose import changes the environment."""

    is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Python calls a finder under the import lock, so only our own search can find the flag set.
        if name != MODULE or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self.is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """A module's own loader, followed by the registration. It leaves no trace of itself or of `_Finder`."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _register(module)
        # A new list, because another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
