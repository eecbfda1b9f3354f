"""Applies what ``scoring=`` names to a fitted candidate."""

import inspect
from collections.abc import Mapping
from typing import Any

from cs725._base.scalars import invalid
from cs725.metrics._scoring import Scorer
from cs725.model_selection._samples import Part
from cs725.model_selection._sharing import Fitted


def is_one_measure(scoring: Any) -> bool:
    return scoring is None or isinstance(scoring, str) or callable(scoring)


def _named_scorings(scoring: Any) -> dict[str, Any]:
    if is_one_measure(scoring):
        return {"score": scoring}
    names = list(scoring) if isinstance(scoring, (Mapping, list, tuple, set)) else []
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise invalid("scoring", "a name, a callable, a list of distinct names or a dict", scoring)
    return dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in names}


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # scikit-learn's scorers
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


class Measures:
    def __init__(self, scoring: Any, weighted: bool) -> None:
        self.scorings, self.weighted = _named_scorings(scoring), weighted
        self.scorers = {
            name: value if callable(value) else Scorer(value)
            for name, value in self.scorings.items()
        }

    def take(self, name: str, fitted: Fitted, part: Part) -> Mapping[str, Any]:
        """The value by its name. A user's function may return several."""
        scoring, weights = (
            self.scorings[name],
            part.params.get("sample_weight") if self.weighted else None,
        )
        if callable(scoring):  # it may look at the whole pipeline, or at the raw columns
            extra = (
                {"sample_weight": weights}
                if weights is not None and _takes_weights(scoring)
                else {}
            )
            result = scoring(fitted.model, *part.fit_arguments(), **extra)
        elif scoring is None and part.y is None:
            extra = {key: value for key, value in part.params.items() if key == "lengths"}
            if weights is not None and _takes_weights(fitted.final.score):
                extra["sample_weight"] = weights
            result = fitted.final.score(fitted.prepare(part), **extra)
        else:
            result = self.scorers[name](fitted.final, fitted.prepare(part), part.y, weights)
        return result if isinstance(result, Mapping) else {name: result}
