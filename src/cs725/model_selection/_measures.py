"""Applies what ``scoring=`` names to a fitted candidate."""

import inspect
from collections.abc import Mapping
from typing import Any

from cs725._base.scalars import invalid
from cs725._base.wrappers import data_for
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
        scoring = self.scorings[name]
        weights = part.params.get("sample_weight") if self.weighted else None
        if isinstance(scoring, str):
            model, X = part.informing(fitted.final), fitted.prepare(part)
            return {name: self.scorers[name](model, X, part.y, weights)}
        if scoring is None:
            function = part.informing(fitted.final).score
            arguments = data_for(function, fitted.prepare(part), part.y)
        else:  # it may look at the whole pipeline, or at the raw columns
            function, arguments = scoring, (part.informing(fitted.model), *part.fit_arguments())
        weighted = weights is not None and _takes_weights(function)
        result = function(*arguments, **({"sample_weight": weights} if weighted else {}))
        return result if isinstance(result, Mapping) else {name: result}
