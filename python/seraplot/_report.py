"""The evidence that a fit leaves."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Report:
    """How a fit went.

    Attributes
    ----------
    steps : the names of the steps, in order
    passes : how many times they read X
    error : the solver's own bound on the relative error of each variance that is not 0; NaN if it has none
    """

    steps: tuple[str, ...]
    passes: int
    error: float

    def __repr__(self) -> str:
        bound = f"at most {self.error:.1e} of each variance" if math.isfinite(self.error) else "not bounded"
        return f"steps:  {', '.join(self.steps)}\npasses: {self.passes}\nerror:  {bound}"
