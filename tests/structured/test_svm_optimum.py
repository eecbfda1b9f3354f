"""Every problem, solver and rescaling reaches the optimum of the enumerated quadratic program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_wine
from sklearn.svm import LinearSVC

from cs725.exceptions import ConvergenceWarning
from cs725.kernels import Gaussian
from cs725.structured import Chain, Multiclass, StructuredSVM, Taxonomy, _problem_classes
from tests.structured.enumerated import Classes, Paths

pytestmark = pytest.mark.simd
SOLVERS = ["cutting_plane", "frank_wolfe"]
rescalings = pytest.mark.parametrize("rescaling", ["margin", "slack"])
C = 0.7

# Class 2 is an inner node, class 4 is a second root, and "unused" leads to no class.
PARENTS = {0: 2, 1: 2, 2: "a", 3: "b", "a": "root", "b": "root", 4: None, "unused": "a"}
ANCESTRY = [{0, 2, "a", "root"}, {1, 2, "a", "root"}, {2, "a", "root"}, {3, "b", "root"}, {4}]
NODES = ["root", "a", 2, 0, 1, "b", 3, 4]


def table(seed, n_classes=5, n=15, d=3):
    return np.random.default_rng(seed).normal(size=(n, d)), np.arange(n) % n_classes


def class_problems(kind, kernel=None):
    if kind == "taxonomy":
        flags = np.array([[node in path for node in NODES] for path in ANCESTRY], float)
        costs = np.abs(flags[:, None] - flags).sum(axis=2) / 2
        return Taxonomy(PARENTS, kernel=kernel), Classes(flags, costs)
    costs = np.random.default_rng(0).integers(0, 5, (5, 5)) * (1 - np.eye(5)) / 2
    return Multiclass(costs, kernel=kernel), Classes(np.eye(5), costs)


def solutions(problem, X, y, rescaling, optimum):
    for solver in SOLVERS:
        model = StructuredSVM(problem, C, rescaling, solver, 1e-9, max_iter=5000).fit(X, y)
        record = model.convergence_
        assert record.converged and 0 <= record.gap <= 1e-9 * record.objective
        assert record.objective == pytest.approx(optimum, rel=1e-6)
        yield model


@rescalings
@pytest.mark.parametrize("kind", ["costs", "taxonomy"])
@pytest.mark.parametrize("seed", range(2))
def test_classes(kind, rescaling, seed):
    (X, y), (problem, listed) = table(seed), class_problems(kind)
    X[0] = 0
    optimum, w = listed.optimum(X, y, C, rescaling)
    for rows in X, csr_array(X):
        for model in solutions(problem, rows, y, rescaling, optimum):
            assert_allclose(model.coef_, listed.flags @ w.reshape(-1, 3), atol=1e-3)
            assert_allclose(model.decision_function(rows), X @ model.coef_.T, atol=1e-12)
            if kind == "taxonomy":
                assert model.nodes_ == NODES
                assert_allclose(model.node_coef_.ravel(), w, atol=1e-3)


@rescalings
@pytest.mark.parametrize("kind", ["costs", "taxonomy"])
def test_classes_under_a_kernel(kind, rescaling):
    X, y = table(0)
    gram = np.exp(-0.5 * np.square(X[:, None] - X).sum(axis=2))
    features, listed = np.linalg.cholesky(gram), class_problems(kind)[1]
    optimum, w = listed.optimum(features, y, C, rescaling)
    expected = features @ (listed.flags @ w.reshape(-1, len(X))).T
    for kernel, points in (Gaussian(0.5), X), (Gaussian(0.5), csr_array(X)), ("precomputed", gram):
        for model in solutions(class_problems(kind, kernel)[0], points, y, rescaling, optimum):
            assert_allclose(model.decision_function(points), expected, atol=1e-3)


def test_a_small_kernel_cache_changes_nothing(monkeypatch):
    X, y = table(0, n=60)
    model = StructuredSVM(Multiclass(kernel=Gaussian(0.5)))
    expected = model.fit(X, y).dual_coef_
    for n_bytes in 1, 8 * 60 * 7:
        monkeypatch.setattr(_problem_classes, "_CACHE_BYTES", n_bytes)
        assert_array_equal(model.fit(X, y).dual_coef_, expected)


def sequences(seed, n_labels, lengths):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(sum(lengths)) % n_labels)
    y = [part.tolist() for part in np.split(labels, np.cumsum(lengths)[:-1])]
    return [rng.normal(size=(n, 3)) for n in lengths], y


def weights(model):
    return np.append(model.coef_, model.transition_coef_)


@rescalings
@pytest.mark.parametrize(
    ("n_labels", "lengths"), [(2, [6, 1, 5, 0]), (3, [0, 4, 3, 1, 2, 4]), (11, [2] * 6)]
)
def test_chains(n_labels, lengths, rescaling):
    (X, y), listed = sequences(1, n_labels, lengths), Paths(n_labels)
    optimum, w = listed.optimum(X, y, C, rescaling)
    named = [[dict(zip("abc", token)) for token in x.tolist()] for x in X]
    for form in X, list(map(csr_array, X)), named:
        for model in solutions(Chain(), form, y, rescaling, optimum):
            assert_allclose(weights(model), w, atol=1e-3)
    assert model.attributes_ == ["a", "b", "c"]
    for x, path in zip(X, model.predict(named)):
        best = listed.argmax(x, weights(model))
        assert (listed.joint_features(x, best) - listed.joint_features(x, path)) @ w < 1e-3


@rescalings
@pytest.mark.parametrize("vector", [np.array, lambda v: csr_array(v[None])], ids=["dense", "csr"])
def test_a_users_problem(vector, rescaling):
    X, y = sequences(2, 2, [2, 3, 1])
    listed = Paths(2)

    class Stored(Paths):
        plane = listed.plane

        def joint_features(self, x, y):
            return vector(listed.joint_features(x, y))

    optimum, w = listed.optimum(X, y, C, rescaling)
    for model in solutions(Stored(2), X, y, rescaling, optimum):
        assert_allclose(model.coef_, w, atol=1e-3)


@rescalings
@pytest.mark.parametrize("solver", SOLVERS)
def test_an_unfinished_fit_warns_and_its_gap_is_a_true_bound(solver, rescaling):
    (X, y), listed = sequences(3, 3, [3, 4, 2, 3]), Paths(3)
    optimum = listed.optimum(X, y, 5, rescaling)[0]
    for max_iter in 1, 2, 4:
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            model = StructuredSVM(Chain(), 5, rescaling, solver, 0, max_iter=max_iter).fit(X, y)
        record = model.convergence_
        assert not record.converged and record.n_iter == model.n_iter_ == max_iter
        assert record.objective == pytest.approx(
            listed.objective(weights(model), X, y, 5, rescaling)
        )
        assert record.objective - record.gap <= optimum <= record.objective == record.history[-1]
        assert record.residual == record.gap / record.objective


@rescalings
def test_features_of_unequal_scale(rescaling):
    (X, y), listed = load_wine(return_X_y=True), Classes(np.eye(3), 1 - np.eye(3))
    X, y = X[::3], y[::3]
    optimum = listed.optimum(X, y, C, rescaling)[0]
    for model in solutions(Multiclass(), X, y, rescaling, optimum):
        assert listed.objective(model.coef_.ravel(), X, y, C, rescaling) == pytest.approx(optimum)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e3, 1e8])
def test_huge_features(scale, solver):
    (X, y), listed = sequences(0, 3, [3] * 8), Paths(3)
    huge = [x * scale for x in X]
    model = StructuredSVM(Chain(), solver=solver).fit(huge, y)
    assert model.convergence_.converged
    found = listed.objective(weights(model), huge, y, 1, "margin")
    assert found == pytest.approx(model.convergence_.objective)
    # Past this scale the penalty on the features' weights is nothing, so the optimum is the same.
    assert found == pytest.approx(listed.optimum([x * 1e3 for x in X], y, 1, "margin")[0], rel=1e-3)


@rescalings
def test_labels_too_many_for_one_byte(rescaling):
    X, y = sequences(0, 260, [2] * 130)
    model = StructuredSVM(Chain(), 0.01, rescaling, tol=0.5).fit(X, y)
    hinges = 0
    for x, (a, b) in zip(X, y):
        first, second = x @ model.coef_.T
        scores = first[:, None] + second + model.transition_coef_
        loss = np.add.outer(1.0 * (np.arange(260) != a), np.arange(260) != b)
        hinges += np.max(loss + (scores - scores[a, b]) * (loss if rescaling == "slack" else 1))
    expected = weights(model) @ weights(model) / 2 + 0.01 * hinges
    assert model.convergence_.objective == pytest.approx(expected)


@pytest.mark.parametrize(("n_classes", "d"), [(3, 1), (13, 9), (70, 17)])
def test_multiclass_is_crammer_and_singers_svm(n_classes, d):
    X, y = table(0, n_classes, 140, d)
    peer = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-7, random_state=0)
    expected = peer.fit(X, y).coef_
    for rows in X, csr_array(X):
        model = StructuredSVM(Multiclass(), tol=1e-8, max_iter=20000).fit(rows, y)
        assert_allclose(model.coef_, expected, atol=2e-3)
