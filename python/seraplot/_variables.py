"""How each variable relates to each component."""

from dataclasses import dataclass
from typing import Any

from ._types import Array


@dataclass(frozen=True, eq=False)
class Variables:
    """Three arrays of shape (p, k), as FactoMineR defines them, with the labels of their rows and columns."""

    features: Array
    components: list[str]
    # The model's `loadings_`.
    loadings: Array
    # The share of the variable's variance that the component holds.
    cos2: Array
    # The percentage of the component that the variable makes.
    contributions: Array

    def to_pandas(self) -> Any:
        """One frame with a row for each feature. `frame["cos2"]` has a column for each component."""
        import pandas  # type: ignore[import-untyped, unused-ignore]

        tables = {"loadings": self.loadings, "cos2": self.cos2, "contributions": self.contributions}
        index = pandas.Index(self.features.tolist())
        frames = {name: pandas.DataFrame(table, index, self.components) for name, table in tables.items()}
        return pandas.concat(frames, axis=1)
