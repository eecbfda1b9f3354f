"""A detector with a chosen rate of false alarms."""

from functools import partial
from typing import Any, Self

import numpy as np

from cs725._base.errors import warn
from cs725._base.estimator import Estimator
from cs725._base.folds import KFold
from cs725._base.parameters import clone
from cs725._base.scalars import check_real, invalid
from cs725._base.types import Data, Floats, Indices
from cs725._base.wrappers import traits_of
from cs725.model_selection._samples import Samples
from cs725.model_selection._threads import run_all


def _scores(model: Any, X: Data) -> Floats:
    # A one-class SVM's score grows with its training set, so its own offset is taken out.
    method = "decision_function" if hasattr(model, "decision_function") else "score_samples"
    return np.asarray(getattr(model, method)(X), np.float64)


class NoveltyDetector(Estimator):
    """Turn any density or one-class model into a detector with a chosen rate of false alarms.

    A model scores its own training rows too highly, so the threshold comes from held-out scores:
    one model is fitted for each fold, and scores the rows that it has not seen. A new sample's
    score is the median of those models' scores.

    Parameters
    ----------
    estimator : estimator
        A model with ``score_samples`` or ``decision_function``, higher for more typical samples.
    false_alarm : float, default=0.01
        The share of normal samples to flag. It takes at least ``1 / false_alarm - 1`` rows.
    cv : int, splitter or iterable, optional
        The folds. By default there are five, of rows shuffled with a fixed seed.
    n_jobs : int, optional
        Threads; see `cs725.set_config`.

    Attributes
    ----------
    estimators_ : list
        The model of each fold.
    offset_ : float
        The threshold: a lower score is an alarm.

    Examples
    --------
    >>> import numpy as np
    >>> from cs725.model_selection import NoveltyDetector
    >>> from cs725.neighbors import KernelDensity
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> NoveltyDetector(KernelDensity(bandwidth=0.3)).fit(X).predict([[0, 1], [4, 4]])
    array([ 1, -1])
    """

    def __init__(
        self,
        estimator: Any,
        false_alarm: float = 0.01,
        *,
        cv: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator, self.false_alarm, self.cv, self.n_jobs = estimator, false_alarm, cv, n_jobs

    def _traits(self) -> dict[str, Any]:
        inner = traits_of(self.estimator)
        kept = {name: inner[name] for name in ("sparse", "allow_nan") if name in inner}
        return kept | {"estimator_type": "outlier_detector"}

    def fit(self, X: Data, y: Data = None, groups: Data = None) -> Self:
        """Fit to normal samples `X`; `y` is unused, and `groups` goes to the splitter."""
        false_alarm = check_real(self.false_alarm, "false_alarm", above=0, below=1)
        samples = Samples(self.estimator, X, None, None)
        can_score = any(hasattr(self.estimator, m) for m in ("score_samples", "decision_function"))
        if samples.traits.get("pairwise") or not can_score:
            raise invalid(
                "estimator", "a model that scores samples, not precomputed", self.estimator
            )
        cv = KFold(shuffle=True, random_state=0) if self.cv is None else self.cv
        folds = samples.folds(cv, groups)
        models, held_out = [clone(self.estimator) for _ in folds], [np.empty(0)] * len(folds)

        def fit_fold(k: int) -> None:
            train, test = (samples.part(rows, folds[k][0]) for rows in folds[k])
            held_out[k] = _scores(models[k].fit(train.X), test.X)

        run_all([partial(fit_fold, k) for k in range(len(folds))], self.n_jobs, False, "")
        scores = np.sort(np.concatenate(held_out))
        if np.isnan(scores).any():
            raise ValueError("The estimator scored a held-out sample as NaN.")
        # A new score falls below the k-th lowest of n with probability k / (n + 1).
        rank = int(false_alarm * (len(scores) + 1))
        if rank == 0:
            least = 1 / (len(scores) + 1)
            warn(
                f"{len(scores)} samples give about {least:.3g} false alarms at the least. Add more."
            )
        self.estimators_, self.offset_ = models, float(scores[max(rank, 1) - 1])
        if self.offset_ == -np.inf:
            warn(
                f"{np.isinf(scores).mean():.3g} of the held-out samples score -inf, so nothing can "
                "raise an alarm. Raise false_alarm, or use a density with wider tails."
            )
        self._forget("n_features_in_", "feature_names_in_")
        if hasattr(models[0], "n_features_in_"):
            self._record_features(X, models[0].n_features_in_)
        return self

    def score_samples(self, X: Data) -> Floats:
        """Return a score that is higher for more typical samples."""
        self._require_fitted()
        return np.median([_scores(model, X) for model in self.estimators_], axis=0)

    def decision_function(self, X: Data) -> Floats:
        """Return the score less ``offset_``, which is negative for an alarm."""
        scores = self.score_samples(X)
        # Both may be minus infinity, where a density is zero.
        offset = check_real(self.offset_, "offset_", at_least=-np.inf, at_most=np.inf)
        return np.subtract(scores, offset, out=np.zeros(len(scores)), where=scores != offset)

    def predict(self, X: Data) -> Indices:
        """Return -1 for an alarm, and 1 for a normal sample."""
        return np.where(self.decision_function(X) < 0, -1, 1)
