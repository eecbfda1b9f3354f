"""hmmlearn's view of a fit's progress."""

from collections import deque
from dataclasses import dataclass


@dataclass(frozen=True)
class ConvergenceMonitor:
    """The objective before each M step. `converged` is also True at the iteration cap."""

    tol: float
    n_iter: int
    verbose: bool
    history: deque[float]

    @property
    def iter(self) -> int:
        return len(self.history)

    @property
    def converged(self) -> bool:
        history = self.history
        return self.iter == self.n_iter or (self.iter > 1 and history[-1] - history[-2] < self.tol)
