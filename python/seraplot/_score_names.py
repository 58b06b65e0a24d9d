"""What the names of scores reveal on their way back. Any are allowed, but ours can show a mistake."""

import re

from . import _columns
from ._types import Labels

# Tables call the factors RC1, RC2 and so on, for "rotated component".
ROTATED_PREFIX = "RC"
# A PCA's `get_feature_names_out`, and the components in its tables.
UNROTATED_PREFIXES = "pca|incrementalpca|PC"


def check_unrotated(names: Labels, own: list[str]) -> None:
    """For a model whose scores have the names `own`."""
    if _all_numbered(names, ROTATED_PREFIX):
        raise ValueError(
            f"X holds rotated scores, as its column {names[0]!r} shows; "
            "pass them to inverse_transform of the rotation that gave them"
        )
    _check_order(names, own)


def check_rotated(names: Labels, own: list[str]) -> None:
    """For a rotation whose scores have the names `own`."""
    if _all_numbered(names, UNROTATED_PREFIXES):
        raise ValueError(
            f"X holds scores that are not rotated, as its column {names[0]!r} shows; "
            "pass them to inverse_transform of the model that gave them"
        )
    _check_order(names, own)


def _all_numbered(names: Labels, prefixes: str) -> bool:
    return bool(names) and all(re.fullmatch(rf"({prefixes})\d+", str(name)) for name in names)


def _check_order(names: Labels, own: list[str]) -> None:
    for usual in (own, range(len(own))):
        if set(names) == set(usual):
            _columns.check_labels(names, list(map(str, usual)))
