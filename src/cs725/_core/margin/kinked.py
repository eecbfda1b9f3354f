"""Chooses and chains the solvers for the losses of support vector machines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cs725._core.margin.design import Design
from cs725._core.margin.dual import DualDescent
from cs725._core.margin.losses import KinkedLoss
from cs725._core.margin.newton import Newton
from cs725._core.margin.objective import Objective
from cs725._core.margin.record import Solution, require_no_overflow
from cs725._core.margin.side_by_side import map_tasks
from cs725._core.margin.smooth import SMALL_PROBLEM, Floats, minimise_smooth
from cs725._core.runtime import Monitor

# Up to this width a Newton step costs only a few passes over the data.
NARROW = 100
# Dual descent slows in proportion to C |x|^2; beyond this, Newton's method is the faster.
STIFFNESS_LIMIT = 20
# The passes after which dual descent hands its answer to Newton's method.
NARROW_PASSES, WIDE_PASSES = 30, 150


@dataclass
class Machine:
    """Settings and data that the problems of one fit share. The intercept is penalised.

    `dual` says whether to begin with dual descent; None leaves that to the shape of the problem.
    `unit` is the typical size of a target.
    """

    design: Design
    l1: bool
    dual: bool | None
    unit: float
    tol: float
    max_iter: int
    seed: int
    monitor: Monitor

    def __post_init__(self) -> None:
        self.columns = self.design.transposed() if self.l1 else None
        self.narrow = self.design.width <= NARROW

    @cached_property
    def norms(self) -> Floats:
        norms = self.design.squared_norms()
        require_no_overflow(norms.max())
        return norms

    def begins_in_the_dual(self, loss: KinkedLoss) -> bool:
        if not loss.differentiable or self.dual:
            return True
        if self.dual is False or self.l1 or self.narrow:
            return False
        return bool(loss.total_cost / loss.n_rows * self.norms.mean() <= STIFFNESS_LIMIT)

    def solve(self, loss: KinkedLoss, n_threads: int) -> Solution:
        objective = Objective(
            self.design, loss, l1=self.l1, l2=not self.l1, n_threads=n_threads, monitor=self.monitor
        )
        solution = Solution(np.zeros(objective.shape))
        tol, max_iter, unit = self.tol, self.max_iter, self.unit
        if self.begins_in_the_dual(loss):
            descent = DualDescent(objective, self.norms, self.seed)
            passes = NARROW_PASSES if self.narrow else WIDE_PASSES
            descent.minimise(solution, unit, tol, min(passes, max_iter))
            if solution.finished or solution.n_iter >= max_iter:
                return solution
            if not loss.differentiable:
                newton = Newton(objective, solution.weights)
                newton.minimise_kinked(solution, descent.duals, unit, tol * min(tol, 1), max_iter)
                return solution
        minimise_smooth(
            objective,
            solution,
            tol=tol,
            max_iter=max_iter,
            unit=unit,
            columns=self.columns,
            slack=1e-3,
        )
        return solution

    def solve_all(
        self, loss_of: Callable[[int], KinkedLoss], n_problems: int, n_threads: int
    ) -> list[Solution]:
        """Several problems take a thread each; one alone has them all for its passes."""
        if n_problems == 1:
            return [self.solve(loss_of(0), n_threads)]
        if self.design.n_values * n_problems <= SMALL_PROBLEM:
            n_threads = 1
        return map_tasks(lambda i: self.solve(loss_of(i), 1), n_problems, n_threads, self.monitor)
