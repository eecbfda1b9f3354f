"""Every split is the best that enumeration finds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from cs725.tree import DecisionStump
from tests.tree.oracle import (
    CRITERIA,
    assert_every_split_is_best,
    left_sides,
    make,
    table,
    targets,
)


@pytest.mark.parametrize("criterion", CRITERIA)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([6, 25, 90]),
    weighted=st.booleans(),
    missing=st.sampled_from([0.0, 0.2]),
    categorical=st.sampled_from([None, [0], [0, 2]]),
    outputs=st.sampled_from([(), (), (2,)]),
    n_classes=st.sampled_from([2, 4]),
    limit=st.sampled_from([{}, {}, {"min_samples_leaf": 3}, {"min_weight_fraction_leaf": 0.13}]),
)
def test_dense(criterion, seed, n, weighted, missing, categorical, outputs, n_classes, limit):
    rng = np.random.default_rng(seed)
    X, y = table(rng, n, missing), targets(rng, criterion, (n, *outputs), n_classes)
    w = rng.exponential(size=n) * (np.arange(n) % 7 != 3) if weighted else None
    model = make(criterion, max_depth=4, categorical_features=categorical, **limit)
    assert_every_split_is_best(model.fit(X, y, w), X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("min_rows", [1, 3])
def test_sparse(rng, criterion, layout, weighted, min_rows):
    X = rng.normal(size=(40, 5)).round(1) * (rng.random((40, 5)) < [0, 0.1, 0.5, 0.9, 1])
    y, w = targets(rng, criterion, 40), rng.integers(4, size=40) if weighted else None
    model = make(criterion, min_samples_leaf=min_rows).fit(layout(X), y, w)
    assert_every_split_is_best(model, layout(X), y, w, dense=X)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_columns_with_hundreds_of_values(rng, criterion):
    X = np.column_stack([rng.integers(k, size=1100) for k in (100, 255, 400)]).astype(float)
    X[rng.random(X.shape) < 0.05] = np.nan
    X = X[: 300 if criterion == "absolute_error" else None]
    y = targets(rng, criterion, len(X))
    assert_every_split_is_best(make(criterion, max_depth=2).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("criterion", "n_classes", "n_categories"),
    [("gini", 2, 13), ("squared_error", 1, 13), ("entropy", 4, 12), ("absolute_error", 1, 8)],
)
def test_subsets_are_exact_up_to_the_stated_limits(rng, criterion, n_classes, n_categories):
    X = np.arange(80.0)[:, None] % n_categories
    y, w = targets(rng, criterion, 80, n_classes), rng.exponential(size=80)
    model = make(criterion, max_depth=1, categorical_features=[0]).fit(X, y, w)
    assert_every_split_is_best(model, X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_many_categories_are_separated(rng, criterion, splitter):
    X = rng.integers(400, size=(1500, 1))
    y = rng.integers(1, 5, size=400)[X[:, 0]]
    model = make(criterion, splitter=splitter, categorical_features=[0]).fit(X, y)
    assert_allclose(model.predict(X), y)
    assert splitter == "random" or model.get_n_leaves() == 4


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_very_unequal_weights(rng, criterion, convert):
    X, y = table(rng, 60), targets(rng, criterion, 60)
    w = np.where(rng.random(60) < 0.4, 1e-25, 1.0)
    model = make(criterion, max_depth=1).fit(convert(X), y, w)
    assert_every_split_is_best(model, X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("categorical", [None, [0]])
def test_random_splits_route_rows_as_they_were_counted(rng, criterion, categorical):
    X, y = table(rng, 200, missing=0.1), targets(rng, criterion, 200)
    w = rng.exponential(size=200) ** 4
    model = make(criterion, splitter="random", min_samples_leaf=3, categorical_features=categorical)
    inside = model.fit(X, y, w).decision_path(X).toarray()
    assert_allclose(model.tree_.weighted_n_node_samples, w @ inside)
    assert model.get_n_leaves() > 10
    assert inside.sum(axis=0).min() == 3


@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 4), missing=st.sampled_from([0, 0.2]))
def test_stump_has_the_least_error(seed, n_classes, missing):
    rng = np.random.default_rng(seed)
    X, y, w = table(rng, 70, missing), rng.integers(n_classes, size=70), rng.exponential(size=70)
    most_correct = max(
        np.bincount(y[left], w[left]).max() + np.bincount(y[~left], w[~left]).max()
        for column in X.T
        for left in left_sides(column, False)
    )
    stump = DecisionStump().fit(X, y, w)
    assert_allclose(stump.score(X, y, w), most_correct / w.sum())
    assert_allclose(stump.error_, 1 - most_correct / w.sum())
