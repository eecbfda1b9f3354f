import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from cs725.svm import SVC, OrdinalSVM
from cs725.svm._cumulative_link import fit_link, log_probabilities
from tests.kernels.reference import KERNELS, WIDTH, gram
from tests.support import data_path, load
from tests.svm.primal import assert_certified, features, minimum

each_form = pytest.mark.parametrize("form", ["implicit", "explicit"])


def ratings(rng, n=40, cuts=(-0.8, 0.0, 0.8), noise=0.5):
    X = rng.normal(size=(n, WIDTH))
    return X, np.digitize(X[:, 0] + noise * rng.normal(size=n), cuts)


def primal(phi, y, costs, form):
    w, b = cp.Variable(phi.shape[1]), cp.Variable(y.max())
    objective = cp.sum_squares(w) / 2
    for j in range(y.max()):
        counted = (y == j) | (y == j + 1) if form == "explicit" else 1
        objective += (costs * counted) @ cp.pos(
            1 - cp.multiply(np.sign(y - j - 0.5), phi @ w - b[j])
        )
    return minimum(objective, [b[1:] >= b[:-1]] if form == "explicit" else []), phi @ w.value


@each_form
@pytest.mark.parametrize("kernel", ["linear", "polynomial", "gaussian"])
def test_reaches_the_optimum(form, kernel, rng):
    (X, y), s = ratings(rng), rng.uniform(0.5, 2, 40) * (np.arange(40) % 9 > 0)
    best, latent = primal(features(gram(KERNELS[kernel][1], X, X)), y, 2 * s, form)
    model = OrdinalSVM(2, KERNELS[kernel][0], constraints=form, tol=1e-8).fit(X, y, s)
    assert_allclose(model.latent(X), latent, atol=1e-3)
    assert_array_equal(model.predict(X), (model.latent(X)[:, None] > model.thresholds_).sum(axis=1))
    assert_certified(model, best, X, y, s)


@given(st.integers(0, 9999), st.floats(0.01, 10))
def test_thresholds_of_rare_classes_tie(seed, C):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(7), rng.choice(7, 40, p=rng.dirichlet(np.full(7, 0.4)))]
    X = rng.normal(size=(47, 2)) + 0.2 * y[:, None]
    model = OrdinalSVM(C, "linear", constraints="explicit", tol=1e-8).fit(X, y)
    assert model.convergence_.converged and (np.diff(model.thresholds_) >= 0).all()
    best = primal(X, y, np.full(47, C), "explicit")[0]
    assert_allclose(model.convergence_.objective, best, rtol=1e-6)
    assert model.convergence_.gap < 1e-6 * best


@each_form
def test_two_classes_are_the_ordinary_machine(form, rng):
    X, y = ratings(rng, cuts=[0.1])
    model = OrdinalSVM(constraints=form, tol=1e-9).fit(X, y)
    expected = SVC(tol=1e-9).fit(X, y).decision_function(X)
    assert_allclose(model.latent(X) - model.thresholds_, expected, atol=1e-7)


@each_form
def test_large_problems_threads_and_warm_starts(form, rng):
    X, y = ratings(rng, 1800)
    model = OrdinalSVM(constraints=form, n_jobs=1, warm_start=True).fit(X, y)
    other = OrdinalSVM(constraints=form, n_jobs=7, cache_size=0.1).fit(X, y)
    assert_array_equal(model.dual_coef_, other.dual_coef_)
    latent = model.latent(X)
    sides = np.sign(y[:, None] - np.arange(3) - 0.5)
    losses = np.maximum(0, 1 - sides * (latent[:, None] - model.thresholds_))
    losses *= np.abs(y[:, None] - np.arange(3) - 0.5) < (1 if form == "explicit" else 9)
    objective = model.dual_coef_[0] @ latent[model.support_] / 2 + losses.sum()
    assert_allclose(model.convergence_.objective, objective, rtol=1e-9)
    assert model.convergence_.gap < 1e-4 * objective
    assert model.fit(X, y).n_iter_ == 0


def test_the_order_of_the_classes(rng):
    X, ranks = ratings(rng)
    order = ["poor", "fair", "unused", "good", "best"]
    y = np.delete(order, 2)[ranks]
    expected = np.delete(order, 2)[OrdinalSVM().fit(X, ranks).predict(X)]
    declared = pd.Series(pd.Categorical(y, order, ordered=True)), pl.Series(y, dtype=pl.Enum(order))
    for model, labels in [(OrdinalSVM(classes=order), y), *((OrdinalSVM(), d) for d in declared)]:
        assert_array_equal(model.fit(X, labels).predict(X), expected)
        assert model.classes_.tolist() == ["poor", "fair", "good", "best"]
    for classes, labels in [(None, y), (None, pd.Categorical(y)), (order[1:], y), (order * 2, y)]:
        with pytest.raises(ValueError, match="classes"):
            OrdinalSVM(classes=classes).fit(X, labels)


def test_declared_classes_may_be_intervals_or_fractions(rng):
    X, ranks = ratings(rng)
    plain = OrdinalSVM().fit(X, ranks)
    stars, binned = ranks / 2 + 3, pd.cut(pd.Series(ranks), [-1, 0, 1, 2, 3])
    for classes, y in [(None, binned), ([3, 3.5, 4, 4.5], stars), (np.arange(4, dtype="O"), ranks)]:
        model = OrdinalSVM(classes=classes).fit(X, y)
        assert_array_equal(model.predict(X), model.classes_[plain.predict(X)])
        assert model.score(X, y) == plain.score(X, ranks)
    with pytest.raises(ValueError, match="continuous"):
        OrdinalSVM().fit(X, stars)
    with pytest.raises(ValueError, match="NaN"):
        OrdinalSVM().fit(X, binned.mask(ranks == 1))


def test_the_link_recovers_its_parameters(rng):
    scores = 100 + 3 * rng.normal(size=20_000)
    cuts = np.array([48.0, 50.0, 50.5])
    ranks = np.digitize(0.5 * scores + rng.logistic(size=20_000), cuts)
    slope, found = fit_link(scores, ranks, np.ones(20_000))
    assert_allclose(found - 100 * slope, cuts - 50, atol=0.06)
    assert_allclose(slope, 0.5, atol=0.02)
    cumulative = np.exp(log_probabilities(scores[:9], 0.5, cuts)).cumsum(axis=1)
    assert_allclose(cumulative, expit(np.r_[cuts, np.inf] - 0.5 * scores[:9, None]))


@each_form
def test_probabilities_are_calibrated(form, rng):
    X, y = ratings(rng, 3600)
    model = OrdinalSVM(kernel="linear", constraints=form, probability=True, random_state=0)
    p = model.fit(X[:600], y[:600]).predict_proba(X[600:])
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(p.max(axis=1).mean(), (p.argmax(axis=1) == y[600:]).mean(), atol=0.04)
    assert np.isfinite(model.predict_log_proba(1e4 * X[:5])).all()


@pytest.mark.parametrize(
    ("name", "form", "error"),
    [
        ("ordinal_bank", "implicit", 1.469),
        ("ordinal_california", "implicit", 0.997),
        ("ordinal_bank", "explicit", 1.577),
        ("ordinal_california", "explicit", 1.082),
    ],
)
def test_the_error_of_chu_and_keerthis_code(name, form, error):
    X, y = load(name)
    train = np.load(data_path(f"{name}.npz"))["train"][0] > 0
    X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    model = OrdinalSVM(gamma="auto", constraints=form).fit(X[train], y[train])
    assert_allclose(np.abs(model.predict(X[~train]) - y[~train]).mean(), error, rtol=0.01)
