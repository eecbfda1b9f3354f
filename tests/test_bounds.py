import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from cs725 import bounds
from cs725.svm import SVC, SVR


@pytest.mark.parametrize("c", [2, 3, 10])
def test_cover_hart_holds_and_is_attained_and_inverts(c, rng):
    p = rng.dirichlet(np.full(c, 0.5), 200)
    low, high = bounds.cover_hart(np.mean(1 - p.max(axis=1)), c)
    assert low <= np.mean(1 - (p**2).sum(axis=1)) <= high
    worst = np.array([0.7, *[0.3 / (c - 1)] * (c - 1)])
    assert bounds.cover_hart(0.3, c)[1] == pytest.approx(1 - worst @ worst)
    assert bounds.cover_hart_inverse(high, c) == pytest.approx((low, high))
    assert bounds.cover_hart_inverse(1, c) == pytest.approx((1 - 1 / c,) * 2)


def test_bayes_error_range_brackets_a_known_error(rng):
    y = rng.integers(2, size=1500)
    X = rng.normal(size=(1500, 2)) + y[:, None] * [2, 0]
    low, high = bounds.bayes_error_range(X, y)
    assert low < stats.norm.cdf(-1) < high
    assert high == np.mean(y[(cdist(X, X) + 1e9 * np.eye(1500)).argmin(axis=1)] != y)


def test_knn_limits_are_binomial_sums_that_fall_with_k():
    for p in np.linspace(0, 1, 21):
        ks = np.array([1, 3, 9, 101])
        found = [bounds.knn_limit(p, k) for k in ks]
        loses = stats.binom.cdf(ks // 2, ks, p)
        assert found == pytest.approx(p * loses + (1 - p) * (1 - loses))
        assert np.diff(found).max() < 1e-15
        assert all(f <= bounds.knn_limit_bound(min(p, 1 - p), k) + 1e-15 for f, k in zip(found, ks))
    assert bounds.knn_limit([0, 0.5]) == 0.25


def test_devroye_gyorfi_needs_ever_more_rows():
    assert bounds.devroye_gyorfi(545_000, 2) > 0.5 > bounds.devroye_gyorfi(546_000, 2)
    assert bounds.devroye_gyorfi(10**9, 784) == np.inf


def test_validation_bound_covers_the_luckiest_model(rng):
    luckiest = rng.binomial(200, 0.5, (500, 100)).min(axis=1) / 200
    assert np.mean([bounds.validation_bound(e, 200, 100) < 0.5 for e in luckiest]) < 0.05
    assert np.mean([bounds.validation_bound(e, 200) < 0.5 for e in luckiest]) > 0.3


def test_support_vectors_bound_the_leave_one_out_error(rng):
    y = np.arange(45) % 3
    X = rng.normal(size=(45, 2)) + 2 * y[:, None]
    model, rows = SVC(gamma=0.2, C=10), np.arange(45)
    wrong = [model.fit(X[rows != i], y[rows != i]).predict(X[[i]])[0] != y[i] for i in rows]
    assert 0 < np.mean(wrong) <= bounds.support_vector_bound(model.fit(X, y)) < 0.6


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cover_hart", (0.6,)),
        ("cover_hart_inverse", (0.1, 1)),
        ("bayes_error_range", ([[0], [1]], [1, 1])),
        ("knn_limit", (0.2, 2)),
        ("knn_limit", ([1.2],)),
        ("devroye_gyorfi", (10, 1, 0)),
        ("validation_bound", (np.nan, 10)),
        ("support_vector_bound", (SVC(),)),
        ("support_vector_bound", (SVR().fit([[0], [1]], [0, 1]),)),
    ],
)
def test_bad_arguments_are_refused(name, arguments):
    with pytest.raises(ValueError):
        getattr(bounds, name)(*arguments)
