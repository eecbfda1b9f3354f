"""Emissions made of one copy of a distribution for each state."""

from typing import Any

import numpy as np

from cs725._base.parameters import clone
from cs725._base.scalars import invalid
from cs725._base.types import Checked, Floats
from cs725._core.chain import passes
from cs725.distributions import Distribution


def fresh_template(emission: Any) -> Any:
    if not isinstance(emission, Distribution):
        raise invalid("emission", "a distribution from cs725.distributions", emission)
    return clone(emission)


def check_emissions(parts: Any, n_states: int) -> list[Any]:
    """The fitted attribute ``emissions_``, which a user may have set."""
    if not (
        isinstance(parts, (list, tuple))
        and len(parts) == n_states
        and all(isinstance(part, Distribution) and type(part) is type(parts[0]) for part in parts)
    ):
        raise ValueError(f"emissions_ must be a list of {n_states} distributions of one class.")
    ready: list[Any] = [part._ready() for part in parts]
    first: list[Any] = ready[0]._column_categories()
    for categories in (part._column_categories() for part in ready):
        if len(categories) != len(first) or not all(
            a is b or np.array_equal(a, b) for a, b in zip(categories, first)
        ):
            raise ValueError("Each of emissions_ must have the same columns and categories.")
    return ready


def emission_scores(parts: list[Any], data: Checked) -> passes.Scores:
    def scores(steps: passes.Steps) -> Floats:
        table = parts[0]._log_densities(parts, data[steps])
        if not table.max() < np.inf:
            raise ValueError(
                "A row of X has an infinite density in some state. Move it off the edge of the "
                "distribution's support."
            )
        return np.asarray(table)

    return scores
