"""What the linear models add to the memory of sparse X."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse

from cs725 import clone
from cs725.linear_model import (
    BayesianLinearRegression,
    BayesianLogisticRegression,
    BayesianRidge,
    ElasticNet,
    HuberRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeCV,
    lasso_path,
)
from cs725.svm import LinearSVC, LinearSVR
from tests.support import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::cs725.exceptions.ConvergenceWarning")
REGRESSORS = [
    LinearRegression(),
    LinearRegression(positive=True),
    Ridge(),
    Ridge(positive=True),
    RidgeCV([1.0], cv=2),
    Lasso(1e-3),
    ElasticNet(1e-3),
    LassoCV(alphas=2, eps=0.5, cv=2),
    HuberRegressor(max_iter=1),
    LinearSVR(max_iter=5),
]
CLASSIFIERS = [
    LogisticRegression(),
    LogisticRegression(l1_ratio=1, max_iter=2),
    LinearSVC(max_iter=10),
    LinearSVC(loss="hinge", max_iter=5),
    LinearSVC("l1", C=0.1, max_iter=2),
    LinearSVC(multi_class="crammer_singer", max_iter=5),
]


@cache
def problem(n, d, layout="csr", index="int32"):
    """A hundred values in each row, and a target."""
    rng = np.random.default_rng(0)
    columns = np.arange(100) * (d // 100) + rng.integers(d // 100, size=(n, 100))
    parts = rng.random(100 * n), columns.ravel(), 100 * np.arange(n + 1)
    X = sparse.csr_array(parts, shape=(n, d)).asformat(layout)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    scores = X @ rng.normal(size=d)
    return X, (scores - scores.mean()) / scores.std() + rng.normal(size=n) / 2


def peak_of_fit(model, X, y):
    clone(model).fit(X[:120, :30], y[:120])  # so that no import is counted
    return peak_bytes(lambda: clone(model).fit(X, y))


def budget(X, n_classes=1):
    """One copy of X, and vectors for each class."""
    return X.data.nbytes + X.indices.nbytes + 250 * n_classes * sum(X.shape)


@pytest.mark.parametrize("form", [("csc", "int32"), ("csr", "int64")], ids="-".join)
@pytest.mark.parametrize("model", REGRESSORS + CLASSIFIERS, ids=repr)
def test_one_copy_of_sparse_input(model, form):
    X, y = problem(2500, 1000, *form)
    assert peak_of_fit(model, X, y > 0 if model in CLASSIFIERS else y) < budget(X)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_classes_share_that_copy(model):
    X, y = problem(2500, 1000, "csc")
    assert peak_of_fit(model, X, np.digitize(y, [-0.5, 0.5])) < budget(X, 3)


def test_a_path_shares_that_copy():
    X, y = problem(2500, 1000)
    assert peak_bytes(lambda: lasso_path(X, y, alphas=3, eps=0.3)) < budget(X)


def test_slow_steps_buy_no_hessian_beyond_the_budget():
    X, y = problem(8200, 900, "csc")
    X = (X @ sparse.diags_array(np.logspace(0, 2, 900))).sorted_indices()
    assert peak_of_fit(LinearSVC(max_iter=30), X, y > 0) < budget(X) + 2**22


@pytest.mark.parametrize(
    ("model", "shape", "n_matrices"),
    [
        (RidgeCV(), (800, 500), 1.2),
        (RidgeCV(), (500, 800), 1.2),
        (Ridge(solver="cholesky"), (800, 500), 1.2),
        (Ridge(solver="cholesky"), (500, 800), 1.2),
        (BayesianLogisticRegression(), (800, 500), 1.2),
        (BayesianRidge(), (800, 500), 3.2),
        (BayesianLinearRegression(), (800, 500), 3.2),
        (Ridge(solver="svd"), (800, 500), 6),
        (LinearRegression(compute_stderr=True), (800, 500), 8.2),
    ],
    ids=repr,
)
def test_direct_methods_hold_few_square_matrices(model, shape, n_matrices):
    """Tracing does not see the half matrix that a Cholesky factorisation works in."""
    X, y = problem(*shape)
    y = y > 0 if isinstance(model, BayesianLogisticRegression) else y
    assert peak_of_fit(model, X, y) < budget(X) + 8 * n_matrices * min(shape) ** 2


@pytest.mark.parametrize(
    "model",
    [
        RidgeCV(),
        Ridge(solver="cholesky"),
        Ridge(solver="svd"),
        LinearRegression(compute_stderr=True),
        BayesianRidge(),
        BayesianLinearRegression(),
        BayesianLogisticRegression(),
    ],
    ids=repr,
)
def test_a_matrix_too_large_for_memory_is_refused(model):
    with pytest.raises(MemoryError, match="GB"):
        model.fit(sparse.eye_array(500_000, format="csr"), np.arange(500_000) % 2)
