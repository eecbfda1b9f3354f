"""Linear models under a convex loss of their scores: margin losses, logistic and softmax."""

from cs725._core.margin.kinked import Machine
from cs725._core.margin.record import Solution
from cs725._core.margin.smooth import fit_smooth, fit_softmax

__all__ = ["Machine", "Solution", "fit_smooth", "fit_softmax"]
