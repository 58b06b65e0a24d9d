"""The evidence behind a choice of the number of components."""

from typing import NamedTuple

from ._types import Array


class RankCurve(NamedTuple):
    """What the `rule` "cv" or "parallel" saw for 1, 2, ... components, and the `rank` that it chose.

    `shares` are those of the variance. "parallel" keeps components while `shares > thresholds`. "cv" takes
    the fewest with `errors <= thresholds`, where `errors` are relative to that with no components.
    """

    rule: str
    rank: int
    shares: Array
    errors: Array | None
    thresholds: Array
