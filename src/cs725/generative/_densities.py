"""Densities from outside `cs725.distributions`, known only by their methods."""

import inspect
from typing import Any

import numpy as np

from cs725._base.arrays import check_shaped
from cs725._base.parameters import clone
from cs725._base.scalars import invalid
from cs725._base.types import Data, Floats
from cs725.distributions._imputation import Guess


def check_density(density: Any, *methods: str) -> None:
    if isinstance(density, type) or not all(hasattr(density, name) for name in methods):
        raise invalid(
            "distribution", f"an object with the methods {' and '.join(methods)}", density
        )


def traits_of(density: Any) -> dict[str, Any]:
    """What a model built on the density accepts as X."""
    traits = density._traits() if hasattr(density, "_traits") else {}
    accepted = {name: traits.get(name, False) for name in ("allow_nan", "sparse", "positive_only")}
    return accepted | {"allow_nan": accepted["allow_nan"] or _can_marginalize(density)}


def _can_marginalize(density: Any) -> bool:
    return hasattr(density, "get_params") and "missing" in density.get_params(deep=False)


def _takes(method: Any, argument: str) -> bool:
    parameters = inspect.signature(method).parameters
    return argument in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def fit_copy(density: Any, X: Data, weights: Floats | None) -> Any:
    """A fitted copy, which integrates NaN out if it can."""
    copy = clone(density)
    if _can_marginalize(copy):
        copy.set_params(missing="marginalize")
    if weights is None or (weights == 1).all():
        copy.fit(X)
    elif _takes(copy.fit, "sample_weight"):
        copy.fit(X, sample_weight=weights)
    else:
        raise ValueError(f"{type(copy).__name__}.fit takes no sample_weight. Repeat the rows.")
    return copy


def log_density(density: Any, X: Data) -> Floats:
    scores = check_shaped(density.score_samples(X), "score_samples(X)", X.shape[:1], finite=False)
    if np.isnan(scores).any():
        raise ValueError(
            f"{type(density).__name__} scores row {np.isnan(scores).argmax()} of X as NaN. Impute "
            "its missing values, or use a density that integrates them out."
        )
    return scores


def guess(density: Any, X: Data, with_variances: bool) -> Guess:
    """The density's own imputation of a numeric table."""
    if not with_variances:
        return Guess(check_shaped(density.impute(X), "impute(X)", X.shape, finite=False))
    if not _takes(density.impute, "return_std"):
        raise ValueError(f"{type(density).__name__}.impute takes no return_std. Leave it False.")
    means, std = density.impute(X, return_std=True)
    return Guess(check_shaped(means, "impute(X)", X.shape, finite=False), np.square(std))
