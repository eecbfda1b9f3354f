"""is_separable against known counts and constructions."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from cs725.svm import is_separable


def separates(X, y, **options):
    plane = is_separable(X, y, **options)
    if plane is not None:
        assert (np.where(y, 1, -1) * (X @ plane[0] + plane[1])).min() > 1 - 1e-5
    return plane is not None


def count_dichotomies(X, **options):
    """Those with both classes; a labelling and its opposite count as two."""
    labels = itertools.product([0, 1], repeat=X.shape[0] - 1)
    return 2 * sum(separates(X, [0, *y], **options) for y in labels if any(y))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_cube_has_104_threshold_functions(layout):
    assert count_dichotomies(layout(list(itertools.product([0.0, 1.0], repeat=3)))) == 104 - 2


@pytest.mark.parametrize("intercept", [True, False])
def test_points_in_general_position_follow_covers_count(intercept):
    X = np.random.default_rng(0).uniform(1, 2, (7, 2))
    expected = 2 * sum(math.comb(6, k) for k in range(2 + intercept))
    assert count_dichotomies(X, fit_intercept=intercept) == expected - 2


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-150, 150), st.sampled_from([0, 1e6]))
def test_units_and_origin_do_not_matter(seed, exponent, shift):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    scores = X @ rng.normal(size=3)
    y = scores > np.median(scores)
    X = (X + shift) * [10.0**exponent, 1, 10.0**-exponent]
    assert separates(X, y)
    assert not separates(np.vstack([X, X[y].mean(axis=0)]), np.append(y, False))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_one_row_among_thousands_decides(layout):
    X = np.random.default_rng(0).normal(size=(5000, 4))
    y = X.sum(axis=1) > 0.3
    assert separates(layout(X), y)
    X[1], y[1] = X[y].mean(axis=0), False
    assert not separates(layout(X), y)


def test_thin_margins_and_distant_rows():
    y = [0, 0, 0, 1, 1, 1]
    assert separates(np.c_[[-2, -1, 0, 1e-7, 1, 2]], y)
    assert separates(np.c_[[-2, -1, 0, 1, 2, 1e13]], y)
    assert not separates(np.c_[[-2, -1, 0, 0, 1, 2]], y)
    assert not separates(np.c_[[-2, 1, 0, -1, 2, 1e13]], y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0], [1], [2]], [0, 1, 2], "needs 2 classes"),
        ([[0], [1]], [1, 1], "at least 2 classes"),
        ([[0], [np.nan]], [0, 1], "NaN"),
        ([[-1.7e308], [1.7e308]], [0, 1], "too large"),
    ],
)
def test_bad_input_is_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        is_separable(X, y)
