"""Hands a model's own ``fit`` its data as chunks."""

import inspect
from typing import Any, TypeVar

import numpy as np

from cs725._base.types import Data
from cs725.distributed._chunks import DaskChunks
from cs725.distributed._pieces import Pieces, kind_of, require_collection
from cs725.hmm import MarkovChain
from cs725.hmm._baum_welch import BaumWelchHMM
from cs725.hmm._sequences import check_lengths
from cs725.structured import CRF

Model = TypeVar("Model")

_FIELDS = {"y": "y", "sample_weight": "weights", "states": "states"}
# What to use for a model that cannot be split, by the start of its module's name.
_SUBSTITUTES = {
    "cs725.svm": "LinearSVC with the squared hinge, or Ridge",
    "cs725.kernel_ridge": "Ridge on a basis of features",
    "cs725.tree": "LogisticRegression, naive Bayes or Ridge",
    "cs725.neighbors": "a BayesClassifier of mixtures, or GaussianMixture",
    "cs725.linear_model": "Ridge, Lasso or LogisticRegression",
    "cs725.decomposition": "PCA",
    "cs725.structured": "CRF",
    "cs725.hmm": "HMM with states=",
    "cs725.mixture": "GaussianMixture or Mixture",
}


def _require_splittable(estimator: Any) -> None:
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise TypeError(f"estimator must be a model with a fit method, not {estimator!r}.")
    if not hasattr(estimator.fit, "takes_chunks"):
        family = ".".join(type(estimator).__module__.split(".")[:2])
        substitute = _SUBSTITUTES.get(family, "one of the models that its docstring lists")
        raise TypeError(
            f"{type(estimator).__name__} cannot be split over chunks. With cs725.distributed.fit, "
            f"use {substitute}. Or fit it in memory: GridSearchCV(client=...) still spreads its "
            "search, and cs725.distributed.predict its predictions."
        )


def _in_sequences(given: dict[str, Pieces], lengths: Any) -> dict[str, Pieces]:
    """Move each end of a chunk of rows to the end of its sequence, and split the chunk."""
    rows = given["X"].offsets
    offsets = check_lengths(lengths.compute() if kind_of(lengths) else lengths, int(rows[-1]))
    groups = np.append(offsets.searchsorted(rows[:-1]), len(offsets) - 1)
    return given | {
        name: given[name].as_sequences(offsets, groups, name)
        for name in ("X", "states")
        if name in given
    }


def fit(estimator: Model, X: Data, y: Data = None, **kwargs: Any) -> Model:
    """Fit a model to data that stays on Dask's workers.

    Each chunk gives the statistics, or the gradient, that a local fit would take of it. These are
    added along a fixed tree, so the result does not depend on which worker did what. Every pass
    computes the chunks anew: if they fit in the workers' memory, persist them first.

    Parameters
    ----------
    estimator : estimator
        A distribution, a naive Bayes or discriminant classifier, `BayesClassifier`,
        `LinearRegression`, `Ridge`, `BayesianRidge`, `Lasso`, `ElasticNet`, `LogisticRegression`,
        `LinearSVC`, `PCA`, `KMeans`, `GaussianMixture`, `Mixture`, `MarkovChain`, a hidden Markov
        model or `CRF`. It is fitted in place.
    X : Dask array, data frame or bag
        Rows, in chunks that may be sparse if the model takes that, or a bag of sequences.
    y : Dask collection or array-like, optional
        The targets. It is cut as X is, by position.
    **kwargs
        Other arguments of the model's ``fit``. ``sample_weight`` and ``states`` are cut as `y` is.
        With ``lengths``, a hidden Markov model takes rows in place of a bag.

    Returns
    -------
    estimator
        An ordinary fitted model. `KMeans` has no ``labels_``: use `predict`.

    Examples
    --------
    >>> import dask.array as da
    >>> from cs725.distributed import fit
    >>> from cs725.linear_model import LinearRegression
    >>> X = da.random.default_rng(0).normal(size=(1000, 2), chunks=(250, 2))
    >>> fit(LinearRegression(), X, 3 * X[:, 0] - X[:, 1]).coef_.round(6)
    array([ 3., -1.])
    """
    model: Any = estimator
    _require_splittable(model)
    kind, name = require_collection(X, "fit"), type(model).__name__
    accepted = inspect.signature(model.fit).parameters
    kwargs = {key: value for key, value in {"y": y, **kwargs}.items() if value is not None}
    if unknown := sorted(kwargs.keys() - accepted.keys()):
        raise TypeError(f"{name}.fit takes no {unknown[0]}.")
    lengths, of_sequences = (
        kwargs.pop("lengths", None),
        isinstance(model, (BaumWelchHMM, MarkovChain, CRF)),
    )
    if lengths is not None and kind == "bag":
        raise ValueError("X is a bag of sequences, so it has its own lengths. Omit lengths.")
    if of_sequences != (kind == "bag" or lengths is not None):
        forms = "a Dask array or data frame", "a bag of sequences"
        other = ", or rows with lengths=" if "lengths" in accepted else ""
        raise TypeError(f"For {name}, X must be {forms[of_sequences]}{other}.")

    given = {"X": Pieces.of(X)}
    for key in _FIELDS:
        if key in kwargs:
            if np.isscalar(kwargs[key]):
                raise TypeError(
                    f"{key} must have an entry for each sample, not be {kwargs[key]!r}."
                )
            given[key] = Pieces.of(kwargs.pop(key))
    if lengths is not None:
        given = _in_sequences(given, lengths)
    fields = {"X": given["X"].parts}
    for key in list(given)[1:]:
        fields[_FIELDS[key]] = given[key].beside(given["X"], key).parts
    model.fit(DaskChunks(X, fields, of_sequences), *[None] * ("y" in accepted), **kwargs)
    return estimator
