"""The median of the neighbours, against enumeration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from cs725.neighbors import OrdinalKNeighborsClassifier

GRADES = np.array(["poor", "fair", "good", "fine", "best"])


@given(
    seed=st.integers(0, 10**6),
    k=st.integers(1, 12),
    weights=st.sampled_from(["uniform", "distance"]),
    algorithm=st.sampled_from(["kd_tree", "brute"]),
    weighted=st.booleans(),
)
def test_the_prediction_has_the_least_absolute_error(seed, k, weights, algorithm, weighted):
    rng = np.random.default_rng(seed)
    X, queries, y = rng.normal(size=(50, 3)), rng.normal(size=(20, 3)), rng.integers(5, size=50)
    own, by_class = (rng.exponential(size=n) if weighted else np.ones(n) for n in (50, 5))
    model = OrdinalKNeighborsClassifier(k, classes=GRADES, weights=weights, algorithm=algorithm)
    model.set_params(class_weight=dict(zip(GRADES, by_class))).fit(X, GRADES[y], own)
    found = zip(cdist(queries, X), model.predict(queries), model.predict_proba(queries))
    for distances, label, shares in found:
        near = distances.argsort()[:k]
        votes = own[near] * by_class[y[near]] / (distances[near] if weights == "distance" else 1)
        assert label == GRADES[(abs(np.arange(5)[:, None] - y[near]) @ votes).argmin()]
        assert_allclose(shares, np.bincount(y[near], votes, 5) / votes.sum())


def test_an_even_vote_goes_to_the_lower_rank_despite_rounding():
    model = OrdinalKNeighborsClassifier(4).fit(np.eye(4), [0, 1, 2, 3], [0.3, 0.0, 0.1, 0.2])
    assert model.predict(np.eye(4)).tolist() == [0] * 4


def test_the_order_of_a_categorical_is_used_and_its_absent_classes_kept():
    y = pd.Series(pd.Categorical(["best", "poor", "good"], GRADES, ordered=True))
    model = OrdinalKNeighborsClassifier(3, class_weight="balanced").fit(np.eye(3), y)
    assert_array_equal(model.classes_, GRADES)
    assert model.predict([[1, 0, 0]]).tolist() == ["good"]
    assert model.set_params(n_neighbors=2).predict(None).tolist() == ["poor", "good", "poor"]


def test_strings_need_an_order():
    with pytest.raises(ValueError, match="classes="):
        OrdinalKNeighborsClassifier().fit(np.eye(5), GRADES)


def test_negative_votes_are_refused():
    model = OrdinalKNeighborsClassifier(weights=lambda d: 1 - d).fit(np.eye(5), np.arange(5))
    with pytest.raises(ValueError, match="median"):
        model.predict(np.eye(5))
