"""Recognising the objects of optional packages without importing them."""

import sys


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class given by name. Its objects can only exist once its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_subclass(kind: type, path: str) -> bool:
    """`issubclass` for a class given by its dotted path."""
    module, _, name = path.rpartition(".")
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))
