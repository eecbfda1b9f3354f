"""A distribution's second argument is its weights, so a wrapper's y must not land there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection, pipeline

from cs725.distributions import Gaussian


@pytest.fixture
def labelled(rng):
    return rng.normal(size=(40, 2)), np.arange(40) % 3


def test_scikit_learns_pipeline_weights_by_keyword_alone(labelled):
    X, y = labelled
    model = pipeline.make_pipeline(Gaussian())
    assert_allclose(model.fit(X, y)[-1].mean_, X.mean(axis=0))
    assert_allclose(model.score(X, y), model.score_samples(X).mean())
    model.fit(X, y, gaussian__sample_weight=y)
    assert_allclose(model[-1].mean_, np.average(X, axis=0, weights=y))
    assert_allclose(Gaussian().fit(X, y).mean_, model[-1].mean_)


def test_scikit_learns_search_ignores_y(labelled):
    X, y = labelled
    search = model_selection.GridSearchCV(Gaussian(), {"reg_covar": [0.1]}, cv=2)
    assert search.fit(X, y).best_score_ == search.fit(X).best_score_
    assert_allclose(search.fit(X, y).best_estimator_.mean_, X.mean(axis=0))
