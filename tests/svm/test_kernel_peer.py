"""The kernel machines against scikit-learn's."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import laplacian_kernel

import cs725.svm
from tests.support import assert_same_signature, load, missing_members

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
SHARED = [
    {},
    {"gamma": "auto", "shrinking": False, "cache_size": 0.001},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 2, "coef0": 1.0, "gamma": 0.05},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.1},
    {"kernel": "precomputed"},
    {"kernel": laplacian_kernel},
]
OWN = {
    "SVC": [
        {"C": 7.0, "class_weight": "balanced"},
        {"class_weight": {0: 3.0}},
        {"decision_function_shape": "ovo"},
        {"break_ties": True},
    ],
    "NuSVC": [{"nu": 0.3, "decision_function_shape": "ovo"}],
    "SVR": [{"C": 5.0, "epsilon": 0.0}, {"epsilon": 0.7}],
    "NuSVR": [{"C": 5.0, "nu": 0.2}],
    "OneClassSVM": [{"nu": 0.1}],
}


def dense(value):
    return value.toarray() if sparse.issparse(value) else np.asarray(value)


def data(name, n_classes, rng):
    y = rng.permutation(np.arange(90) % 7 % n_classes)
    X = rng.normal(size=(90, 6)) + 2.5 * np.eye(6)[y] + 1
    return X, X[:, 0] + np.sin(X[:, 1]) if "SVR" in name else y, rng.normal(size=(50, 6)) + 1.5


def assert_same_model(name, options, X, y, Q, weights=None):
    ours, peer = (
        getattr(library, name)(tol=1e-7, **options).fit(X, y, sample_weight=weights)
        for library in (cs725.svm, sklearn.svm)
    )
    assert missing_members(ours, peer) <= {"epsilon", "C", "nu", "unused_param"} | {
        "class_weight",
        "probability",
        "random_state",
    }
    exact = ["support_", "n_support_", "shape_fit_", "fit_status_", "classes_", "n_features_in_"]
    close = ["dual_coef_", "intercept_", "support_vectors_", "class_weight_", "coef_", "offset_"]
    for attribute in exact + close:
        assert hasattr(ours, attribute) == hasattr(peer, attribute), attribute
        if hasattr(peer, attribute):
            mine, theirs = getattr(ours, attribute), getattr(peer, attribute)
            assert type(mine) is type(theirs) and dense(mine).dtype == dense(theirs).dtype
            assert dense(mine).shape == dense(theirs).shape, attribute
            # The peer's kernel cache is float32.
            assert_allclose(dense(mine), dense(theirs), atol=2e-3, rtol=1e-4, err_msg=attribute)
    assert np.shape(ours.n_iter_) == np.shape(peer.n_iter_)
    for method in ("predict", "decision_function", "score_samples"):
        if hasattr(peer, method):
            mine, theirs = getattr(ours, method)(Q), getattr(peer, method)(Q)
            assert mine.dtype == theirs.dtype and mine.shape == theirs.shape
            assert_allclose(mine, theirs, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_signature(name):
    added = [
        "n_jobs",
        "warm_start",
        *{"SVR": ["loss", "delta"], "OneClassSVM": ["C"]}.get(name, []),
    ]
    assert_same_signature(getattr(cs725.svm, name), getattr(sklearn.svm, name), added)


@pytest.mark.parametrize(("name", "options"), [(n, o) for n in NAMES for o in SHARED + OWN[n]])
def test_each_parameter(name, options, rng):
    for n_classes in (2, 4)[: 1 + ("SVC" in name)]:
        X, y, Q = data(name, n_classes, rng)
        if options.get("kernel") == "precomputed":
            X, Q = laplacian_kernel(X), laplacian_kernel(Q, X)
        assert_same_model(name, options, X, y, Q)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_data_with_weights(name, kernel, rng):
    X, y, Q = data(name, 3, rng)
    X, Q = sparse.csr_matrix(X * (X > 0.5)), sparse.csr_matrix(Q * (Q > 0.5))
    assert_same_model(name, {"kernel": kernel}, X, y, Q, rng.uniform(0.5, 2, 90))


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities(name, n_classes, rng):
    y = np.arange(900) % n_classes
    X = rng.normal(size=(900, 4)) + 2 * np.eye(4)[y]
    ours, peer = (
        getattr(library, name)(probability=True, random_state=0).fit(X[:500], y[:500])
        for library in (cs725.svm, sklearn.svm)
    )
    mine, theirs = ours.predict_proba(X[500:]), peer.predict_proba(X[500:])
    assert_allclose(mine.sum(axis=1), 1)
    assert np.abs(mine - theirs).mean() < 0.02
    assert log_loss(y[500:], mine) < 1.03 * log_loss(y[500:], theirs)
    assert_allclose(np.exp(ours.predict_log_proba(X[500:])), mine)
    assert_array_equal(ours.fit(X[:500], y[:500]).predict_proba(X[500:]), mine)
    # The folds differ, but from the same sigmoids the coupling agrees to the peer's tolerance.
    ours.probA_, ours.probB_ = peer.probA_, peer.probB_
    assert_allclose(ours.predict_proba(X[500:]), theirs, atol=6e-3)


@pytest.mark.parametrize(
    ("name", "n_train", "C", "gamma", "n_right"),
    [
        ("dna", 2000, 8, 1 / 64, 1132),
        ("satellite", 4435, 16, 1, 1826),
        ("letter", 15000, 16, 4, 4886),
        ("shuttle", 43500, 2048, 8, 14489),
    ],
)
def test_known_accuracy(name, n_train, C, gamma, n_right):
    X, y = load(name)
    if name != "dna":
        low, high = X[:n_train].min(axis=0), X[:n_train].max(axis=0)
        X = 2 * (X - low) / (high - low) - 1
    model = cs725.svm.SVC(C=C, gamma=gamma).fit(X[:n_train], y[:n_train])
    assert_allclose((model.predict(X[n_train:]) == y[n_train:]).sum(), n_right, rtol=1e-3)


def test_known_accuracy_on_a9a():
    X, y = load("a9a_test")
    model = cs725.svm.SVC(C=5, gamma="auto").fit(*load("a9a"))
    assert_allclose((model.predict(X) == y).sum(), 13834, rtol=1e-3)
