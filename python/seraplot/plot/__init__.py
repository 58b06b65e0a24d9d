"""Plots of a fitted model. They need matplotlib: `pip install matplotlib`.

Each draws on `ax`, or on a new figure, and returns the axes. Components are counted from 0. Other keyword
arguments go to the matplotlib call that draws the data.
"""

from ._features import contributions, correlation_circle, loadings
from ._monitoring import control_chart
from ._scores import biplot, scores
from ._scree import scree

__all__ = ["biplot", "contributions", "control_chart", "correlation_circle", "loadings", "scores", "scree"]
