"""Column names of data frames."""

import numpy as np

from cs725._base.errors import warn
from cs725._base.types import Array, Data


def feature_names(X: Data) -> Array | None:
    """The names of X's columns, if it has them and they are strings."""
    columns = getattr(X, "columns", None)
    if columns is None:
        return None
    names = list(columns)
    n_strings = sum(isinstance(name, str) for name in names)
    if 0 < n_strings < len(names):
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    return np.array(names, dtype=object) if n_strings else None


def _listing(heading: str, names: set[str]) -> str:
    shown = [*sorted(names)[:5], *(["..."] if len(names) > 5 else [])]
    return heading + "".join(f"- {name}\n" for name in shown) if names else ""


def compare_feature_names(given: Array | None, fitted: Array | None, model: str) -> None:
    if given is None:
        if fitted is not None:
            warn(f"X does not have valid feature names, but {model} was fitted with feature names")
    elif fitted is None:
        warn(f"X has feature names, but {model} was fitted without feature names")
    elif given.tolist() != list(fitted):
        detail = _listing("Feature names unseen at fit time:\n", set(given) - set(fitted))
        detail += _listing(
            "Feature names seen at fit time, yet now missing:\n", set(fitted) - set(given)
        )
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + (detail or "Feature names must be in the same order as they were in fit.\n")
        )
