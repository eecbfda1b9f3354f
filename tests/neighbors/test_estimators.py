"""The interface: against scikit-learn where it has the feature, and by hand where not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as peer

from cs725 import kernels, neighbors
from cs725.neighbors import (
    KDTree,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    _pairwise_index,
)
from tests.support import assert_same_signature, missing_members

ESTIMATORS = ["NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "KernelDensity"]


def both(name, *data, **params):
    return [getattr(module, name)(**params).fit(*data) for module in (neighbors, peer)]


def assert_same_lists(ours, theirs):
    assert ours.dtype == object
    assert ours.shape == theirs.shape
    for a, b in zip(ours.flat, theirs.flat):
        assert_allclose(np.sort(a), np.sort(b), atol=1e-7)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_signatures_and_members(rng, name):
    added = ["class_weight"] * (name == "KNeighborsClassifier")
    assert_same_signature(getattr(neighbors, name), getattr(peer, name), added)
    models = both(name, rng.normal(size=(9, 2)), np.arange(9) % 2)
    assert missing_members(*models) <= {"radius"}


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("own_rows", [False, True])
def test_searches_match_scikit_learn(rng, algorithm, p, own_rows):
    X, Q = rng.normal(size=(300, 3)), None if own_rows else rng.normal(size=(20, 3))
    ours, theirs = both("NearestNeighbors", X, algorithm=algorithm, p=p, radius=0.6)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_ == theirs.effective_metric_params_
    assert_allclose(ours.kneighbors(Q), theirs.kneighbors(Q))
    for a, b in zip(ours.radius_neighbors(Q), theirs.radius_neighbors(Q)):
        assert_same_lists(a, b)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            a, b = (getattr(model, method)(Q, mode=mode) for model in (ours, theirs))
            assert type(a) is type(b)
            assert_allclose(a.toarray(), b.toarray())


def largest_gap(x, z, times=1):
    return times * abs(x - z).max()


@pytest.mark.filterwarnings("ignore:Data was converted")
@pytest.mark.parametrize(
    "metric",
    [
        "braycurtis",
        "canberra",
        "correlation",
        "dice",
        "jaccard",
        "yule",
        "nan_euclidean",
        largest_gap,
    ],
)
def test_other_metrics_match_scikit_learn(rng, monkeypatch, metric):
    monkeypatch.setattr(_pairwise_index, "_BLOCK_DISTANCES", 200)
    X = rng.random((50, 20)) * (rng.random((50, 20)) < 0.6)
    if metric == "nan_euclidean":
        X[X > 0.9] = np.nan
    params = {"times": 2} if callable(metric) else None
    ours, theirs = both(
        "NearestNeighbors", X[:40], metric=metric, metric_params=params, algorithm="brute"
    )
    distances = ours.kneighbors(X[40:])[0]
    assert_allclose(distances, theirs.kneighbors(X[40:])[0], atol=1e-12)
    radius = np.median(distances) + 1e-9
    assert_same_lists(*(m.radius_neighbors(X[40:], radius)[1] for m in (ours, theirs)))


def test_a_function_gets_sparse_rows(rng):
    X = rng.random((12, 4))
    wanted = NearestNeighbors(metric="chebyshev").fit(X).kneighbors()
    assert_allclose(
        NearestNeighbors(metric=largest_gap).fit(sparse.csr_array(X)).kneighbors(), wanted
    )


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_kernel_measures_in_its_feature_space(rng, form):
    X, Q = rng.normal(size=(2, 40, 2))
    phi = [np.c_[A**2, np.sqrt(2) * A.prod(axis=1)] for A in (X, Q)]
    model = NearestNeighbors(metric=kernels.Linear() ** 2).fit(form(X))
    explicit = NearestNeighbors().fit(phi[0])
    assert_allclose(model.kneighbors(form(Q)), explicit.kneighbors(phi[1]), atol=1e-7)
    assert_same_lists(model.radius_neighbors()[1], explicit.radius_neighbors()[1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "kernel",
    [
        kernels.Linear(),
        kernels.Linear([[2.0, 1.0], [1.0, 1.0]]),
        kernels.Gaussian(0.3),
        kernels.Gaussian(0.3, [0.5, 4.0]),
        kernels.Laplacian(0.7),
    ],
)
def test_kernels_with_a_compiled_metric_give_the_kernel_distance(rng, kernel, form):
    X, Q = rng.normal(size=(300, 2)), rng.normal(size=(20, 2))
    exact = np.sqrt(kernel(Q).diagonal()[:, None] + kernel(X).diagonal() - 2 * kernel(Q, X))
    model = NearestNeighbors(metric=kernel).fit(form(X))
    distances, indices = model.kneighbors(form(Q))
    assert_allclose(distances, np.sort(exact)[:, :5], rtol=1e-8)
    assert_array_equal(indices, exact.argsort()[:, :5])
    found = model.radius_neighbors(form(Q), distances[:, -1], sort_results=True)[1]
    assert_array_equal(np.stack(found), indices)
    for radius in (0.0, 0.9, 1.5):
        assert_array_equal(model.radius_neighbors_graph(form(Q), radius).toarray(), exact <= radius)


@pytest.mark.parametrize(("scale", "offset"), [(1e3, 0), (1e-9, 0), (1, 1e8)])
@pytest.mark.parametrize("kernel", [kernels.Linear(), kernels.Gaussian()])
def test_the_rounding_of_a_kernel_does_not_hide_the_nearest(rng, kernel, scale, offset):
    X = scale * rng.normal(size=(100, 3)) + offset
    found = NearestNeighbors(metric=kernel).fit(X).kneighbors(X)[1]
    assert_array_equal(found, NearestNeighbors().fit(X).kneighbors(X)[1])


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_few_rows_among_copies_set_the_scale(algorithm, unit):
    X = np.zeros((1000, 2))
    X[[1, 2]] = [3, 4], [6, 8]
    model = NearestNeighbors(n_neighbors=3, algorithm=algorithm).fit(X * unit)
    assert_allclose(model.kneighbors(X[2:3] * unit)[0] / unit, [[0, 5, 10]])


@pytest.mark.parametrize("vote_weight", [None, [0, 1, 2, 3]])
def test_infinite_votes_win_as_with_weights_distance(vote_weight):
    X, y = [[0], [0], [1], [3]], [0, 1, 2, 2]
    named, by_hand = (
        KNeighborsClassifier(3, weights=rule).fit(X, y, vote_weight)
        for rule in ("distance", np.reciprocal)
    )
    with np.errstate(divide="ignore"):
        assert_allclose(by_hand.predict_proba([[0], [2]]), named.predict_proba([[0], [2]]))


def test_sparse_labels(rng):
    X, y = rng.normal(size=(30, 2)), rng.integers(2, size=(30, 3))
    found = KNeighborsClassifier().fit(X, sparse.csr_array(y)).predict(X)
    assert_array_equal(found, KNeighborsClassifier().fit(X, y).predict(X))


def test_kernels_on_strings_objects_and_named_columns():
    model = KNeighborsRegressor(2, metric=kernels.Spectrum(1)).fit(["aa", "ab", "bbb"], [1, 3, 9])
    assert_allclose(model.kneighbors(["a"], 3), [[[1, 1, np.sqrt(10)]], [[0, 1, 2]]])
    assert_array_equal(model.predict(None), [6, 5, 2])
    model.set_params(metric=kernels.FromFunction(lambda a, b: len(a & b)))
    assert model.fit([{1}, {1, 2}, {7, 8, 9}], [1, 3, 9]).predict([{2}]) == 2
    table = pd.DataFrame({"word": ["aa", "ab", "bbb"], "size": [9.0, 0.0, 1.0]})
    model.set_params(metric=kernels.Spectrum(1).on(["word"]) + kernels.Linear().on(["size"]))
    assert model.fit(table, [1, 3, 9]).predict(table[2:]) == 6
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["size", "word"]])


def test_an_indefinite_kernel_is_refused():
    model = NearestNeighbors(metric=kernels.FromFunction(lambda a, b: abs(a - b))).fit(range(9))
    with pytest.raises(ValueError, match="negative squared distance"):
        model.kneighbors()


def test_precomputed_matrices_and_graphs(rng):
    X, Q = np.round(rng.normal(size=(2, 60, 2)))
    direct = NearestNeighbors(radius=0.5).fit(X)
    graphs = [direct.kneighbors_graph(A, 30, "distance") for A in (X, Q)]
    for train, test in ([cdist(X, X), cdist(Q, X)], graphs):
        model = NearestNeighbors(metric="precomputed", radius=0.5).fit(train)
        assert_array_equal(model.kneighbors(test), direct.kneighbors(Q))
        assert_array_equal(model.kneighbors(), direct.kneighbors())
        assert_same_lists(model.radius_neighbors(test)[1], direct.radius_neighbors(Q)[1])
    with pytest.raises(ValueError, match="only 30 neighbors"):
        model.kneighbors(test, 31)


def test_a_row_is_not_its_own_neighbour_among_copies():
    indices = NearestNeighbors(n_neighbors=2).fit(np.ones((5, 1))).kneighbors()[1]
    assert_array_equal(indices, [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]])


def test_fit_takes_a_tree_or_a_fitted_model(rng):
    X = rng.normal(size=(30, 2))
    model = NearestNeighbors().fit(X)
    for source in (KDTree(X), model):
        assert_array_equal(NearestNeighbors().fit(source).kneighbors(), model.kneighbors())


@pytest.mark.parametrize("weights", ["uniform", None, "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("shape", [(80,), (80, 3)])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_votes_match_scikit_learn(rng, weights, shape, form):
    X, y = rng.normal(size=(100, 3)), rng.integers(4, size=shape)
    for Q in (form(X[70:]), None):
        ours, theirs = both("KNeighborsClassifier", form(X[:80]), y.astype(str), weights=weights)
        assert_array_equal(ours.predict(Q), theirs.predict(Q))
        assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q), atol=1e-6)
        ours, theirs = both("KNeighborsRegressor", form(X[:80]), y, weights=weights)
        assert_allclose(ours.predict(Q), theirs.predict(Q), atol=1e-6)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0, 1: 0.5}])
def test_weighted_votes_by_hand(rng, class_weight):
    X, Q, y, own = rng.random((50, 2)), rng.random((9, 2)), rng.integers(3, size=50), rng.random(50)
    D = cdist(Q, X)
    votes = own / D * (np.sort(D)[:, 4:5] >= D)
    mean = KNeighborsRegressor(weights="distance").fit(X, y, vote_weight=own).predict(Q)
    assert_allclose(mean, votes @ y / votes.sum(axis=1))
    factors = {"None": 1, "balanced": 1 / np.bincount(y, own)}.get(str(class_weight), [3, 0.5, 1])
    totals = votes @ np.eye(3)[y] * factors
    model = KNeighborsClassifier(weights="distance", class_weight=class_weight).fit(X, y, own)
    assert_allclose(model.predict_proba(Q), totals / totals.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(Q), totals.argmax(axis=1))
    model.set_params(class_weight=[None, class_weight]).fit(X, np.c_[y, y], own)
    assert_array_equal(model.predict(Q)[:, 1], totals.argmax(axis=1))


def test_rows_without_a_vote():
    X, y = [[0], [1], [5], [6]], [0.0, 1.0, 2.0, 3.0]
    model = KNeighborsRegressor(2, weights="distance").fit(X, y, vote_weight=[0, 1, 0, 0])
    assert model.predict([[0]]) == 1
    with pytest.raises(ValueError, match="zero weights"):
        model.predict([[6]])


def test_kd_tree_matches_scikit_learn(rng):
    X, Q, radii = rng.normal(size=(500, 3)), rng.normal(size=(4, 5, 3)), rng.random((4, 5))
    ours, theirs = KDTree(X, p=1), peer.KDTree(X, p=1)
    assert missing_members(ours, theirs) == {"idx_array", "node_bounds", "node_data"}
    rows = Q.reshape(-1, 3)
    assert_allclose(ours.query(rows, 3), theirs.query(rows, 3))
    assert ours.query(Q, 3, return_distance=False).shape == (4, 5, 3)
    found, wanted = (
        ours.query_radius(Q, radii, True),
        theirs.query_radius(rows, radii.ravel(), True),
    )
    for a, b in zip(found, wanted):
        assert_same_lists(a, b.reshape(4, 5))
    assert_array_equal(*(tree.query_radius(rows, 4, count_only=True) for tree in (ours, theirs)))
    assert_array_equal(*(tree.two_point_correlation(rows, [0, 1, 3]) for tree in (ours, theirs)))
    assert_allclose(*(tree.kernel_density(rows, 0.5) for tree in (ours, theirs)), rtol=1e-7)


def test_kd_tree_describes_itself(rng):
    X = rng.normal(size=(700, 2))
    tree = KDTree(X, leaf_size=10)
    data, order, nodes, (low, high) = tree.get_arrays()
    for i, node in enumerate(nodes):
        points = data[order[node.idx_start : node.idx_end]]
        assert_array_equal([low[i], high[i]], [points.min(axis=0), points.max(axis=0)])
        assert 5 <= len(points) <= 20 if node.is_leaf else len(points) > 20
    tree.query(X[:1], k=700)
    assert tree.get_tree_stats() == (0, nodes.is_leaf.sum(), (~nodes.is_leaf).sum())
    assert tree.get_n_calls() == 700
    tree.reset_n_calls()
    assert tree.get_n_calls() == 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 7}, "n_samples_fit = 6"),
        ({"algorithm": "fast"}, "algorithm"),
        ({"weights": "near"}, "weights"),
        ({"weights": lambda d: d[0]}, "for each distance"),
        ({"metric": np.subtract}, "one number"),
        ({"p": 0}, "'p'"),
        ({"metric": "nearness"}, "metric"),
        ({"metric": "haversine"}, "2 dimensions"),
        ({"metric": "precomputed"}, "square"),
        ({"metric": "correlation"}, "NaN"),
        ({"metric": "seuclidean"}, "needs V"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0, 1]}}, "positive"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.ones((3, 3))}}, "definite"),
        ({"metric": "mahalanobis", "metric_params": {"VI": -np.eye(3)}}, "definite"),
        ({"metric": "canberra", "algorithm": "kd_tree"}, "kd_tree"),
        ({"metric_params": {"w": [1, -1, 1]}}, "non-negative"),
        ({"metric_params": {"w": [1, 1]}}, "shape"),
        ({"metric_params": {"q": 1}}, "no parameter 'q'"),
        ({"class_weight": [None, None]}, "class_weight"),
    ],
)
def test_bad_parameters(params, message):
    X = np.ones((6, 3))
    with pytest.raises((ValueError, TypeError), match=message):
        KNeighborsClassifier(**params).fit(X, np.arange(6) % 2).predict(X)
