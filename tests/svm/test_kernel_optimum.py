"""The kernel machines against their primal problems, solved by cvxpy."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cs725.exceptions import ConvergenceWarning
from cs725.kernels import Gaussian
from cs725.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.kernels.reference import KERNELS, WIDTH, gram
from tests.svm.primal import assert_certified, features, minimum

pytestmark = pytest.mark.simd

C, NU, EPSILON = 2.0, 0.55, 0.2
MODELS = {
    "SVC": lambda **options: SVC(C=C, **options),
    "NuSVC": lambda **options: NuSVC(nu=NU, **options),
    "SVR": lambda **options: SVR(C=C, epsilon=EPSILON, **options),
    "NuSVR": lambda **options: NuSVR(C=C, nu=NU, **options),
    "OneClassSVM": lambda **options: OneClassSVM(nu=NU, **options),
}


def problem(name, rng, n=40):
    X = rng.normal(size=(n, WIDTH)) + 1
    target = X[:, 0] + X[:, 2] ** 2 / 2 + 0.4 * rng.normal(size=n)
    return X, np.sign(target - np.median(target)) if "SVC" in name else target


def primal(name, K, y, s):
    """The optimal objective, the decision values and |w|."""
    w, b, r = cp.Variable(len(K)), cp.Variable(), cp.Variable()
    f = features(K) @ w + b
    loss = {
        "SVC": C * s @ cp.pos(1 - cp.multiply(y, f)),
        "NuSVC": s @ (cp.pos(r - cp.multiply(y, f)) - NU * r),
        "SVR": C * s @ cp.pos(cp.abs(y - f) - EPSILON),
        "NuSVR": C * s @ (NU * r + cp.pos(cp.abs(y - f) - r)),
        "OneClassSVM": s @ (cp.pos(-f) + NU * b),
    }[name]
    best = minimum(cp.sum_squares(w) / 2 + loss)
    scale = r.value if name == "NuSVC" else 1
    return best, f.value / scale, np.linalg.norm(w.value) / scale


def decision(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kernel", ["linear", "polynomial", "gaussian", "laplacian", "nested"])
def test_reaches_the_optimum_and_bounds_its_distance_when_stopped(name, kernel, rng):
    kernel, formula = KERNELS[kernel]
    X, y = problem(name, rng)
    s = rng.uniform(0.5, 2, len(y)) * (np.arange(len(y)) % 9 > 0)
    best, values, norm = primal(name, gram(formula, X, X), y, s)
    model = MODELS[name](kernel=kernel, tol=1e-8).fit(X, y, s)
    assert_allclose(decision(model, X), values, rtol=1e-4, atol=1e-3)
    assert_allclose(model.margin_, 2 / norm, rtol=1e-4)
    assert s[model.support_].all()
    assert_certified(model, best, X, y, s)


@given(st.integers(0, 999), st.floats(0.01, 100), st.integers(1, 200))
def test_the_reported_objectives_are_those_of_the_returned_model(seed, C, max_iter):
    X, y = problem("SVC", np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = SVC(C=C, gamma=0.3, max_iter=max_iter).fit(X, y)
    a, K = model.dual_coef_[0], gram(KERNELS["gaussian"][1], X, model.support_vectors_)
    half_norm = a @ K[model.support_] @ a / 2
    objective = half_norm + C * np.maximum(0, 1 - y * (K @ a + model.intercept_)).sum()
    assert_allclose(model.convergence_.objective, objective, rtol=1e-9)
    assert_allclose(objective - model.convergence_.gap, np.abs(a).sum() - half_norm, rtol=1e-8)
    assert_array_equal(model.bounded_support_, model.support_[np.abs(a) == C])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shrinking", [True, False])
def test_large_problems_meet_the_optimality_conditions(name, shrinking, rng):
    """Beyond one working set. Gradients are recomputed here from the returned model."""
    X, y = problem(name, rng, 3000)
    model = MODELS[name](gamma=0.3, tol=1e-4, shrinking=shrinking).fit(X, y)
    f = Gaussian(0.3)(X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    free = np.setdiff1d(model.support_, model.bounded_support_)
    excess = 1 - y * f if "SVC" in name else np.abs(y - f) if "SVR" in name else -f
    excess -= {"SVR": EPSILON, "NuSVR": excess[free].mean()}.get(name, 0)
    assert np.abs(excess[free]).max() < 2e-4
    assert excess[model.bounded_support_].min() > -2e-4
    assert np.delete(excess, model.support_).max() < 2e-4


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "gaussian"])
def test_hard_margin(kernel, rng):
    kernel, formula = KERNELS[kernel]
    X = rng.normal(size=(40, WIDTH))
    y = np.sign(X[:, 0] + X[:, 1] - 0.3)
    w, b = cp.Variable(len(X)), cp.Variable()
    f = features(gram(formula, X, X)) @ w + b
    best = minimum(cp.sum_squares(w) / 2, [cp.multiply(y, f) >= 1])
    for tol in (1e-1, 1e-8):
        model = SVC(C=np.inf, kernel=kernel, tol=tol).fit(X, y)
        record = model.convergence_
        assert record.objective - record.gap <= best * (1 + 1e-6) <= record.objective * (1 + 2e-6)
    assert_allclose(model.decision_function(X), f.value, atol=1e-3)
    assert_allclose(model.margin_, 2 / np.sqrt(2 * best), rtol=1e-6)
    assert len(model.bounded_support_) == 0


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_hard_margin_in_any_unit(unit):
    model = SVC(C=np.inf, kernel="linear").fit(np.c_[[0, 1, 4, 6]] * unit, [0, 0, 1, 1])
    assert_allclose(model.margin_, 3 * unit)


def test_hard_margin_refuses_inseparable_classes(rng):
    noise = rng.normal(size=(500, 3)), rng.integers(2, size=500), "linear"
    touching = [[0, 0], [0, 2], [-1, 1], [0, 1], [1, 0]], [0, 0, 0, 1, 1], "linear"
    repeated = [[0.0], [1.0], [2.0], [2.0]], [0, 1, 1, 2], "rbf"
    for X, y, kernel in (noise, touching, repeated):
        with pytest.raises(ValueError, match=r"not separable.*finite C"):
            SVC(C=np.inf, kernel=kernel).fit(X, y)


def test_hard_tube():
    model = SVR(C=np.inf, kernel="linear", epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    assert_allclose(model.coef_, 1.5)
    with pytest.raises(ValueError, match="finite C"):
        model.fit([[0], [1], [2]], [0, 9, 0])


def test_an_indefinite_kernel_has_no_gap(rng):
    X, y = problem("SVC", rng)
    K = KERNELS["sigmoid"][0](X)
    assert SVC(kernel="sigmoid").fit(X, y).convergence_.gap is None
    assert SVC(kernel="poly", coef0=-1).fit(X, y).convergence_.gap is None
    assert SVC(kernel="precomputed").fit(K, y).convergence_.gap is None
    assert SVC(kernel="precomputed").fit(X @ X.T, y).convergence_.gap >= 0
