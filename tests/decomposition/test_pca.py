import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import decomposition as peers

from cs725.decomposition import PCA
from tests.support import assert_same_signature, missing_members

SOLVERS = ["full", "covariance_eigh", "arpack", "randomized"]


def spectrum_data(n=200, d=30, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * 0.9 ** np.arange(d) @ rng.normal(size=(d, d)) + 3


def assert_agree(settings, X):
    ours, peer = (
        PCA(**settings, random_state=0).fit(X),
        peers.PCA(**settings, random_state=0).fit(X),
    )
    assert not missing_members(ours, peer)
    for name in [name for name in vars(peer) if name.endswith("_")]:
        assert_allclose(getattr(ours, name), getattr(peer, name), 1e-7, 1e-7, err_msg=name)
    coordinates = peer.transform(X)
    assert_allclose(ours.transform(X), coordinates, atol=1e-6)
    if ours.n_components_:
        assert_allclose(ours.inverse_transform(coordinates), peer.inverse_transform(coordinates))


def test_jobs_too_big_for_memory_are_refused():
    X = sparse.eye_array(1_000_000, format="csr")
    for model in (PCA(), PCA(2, svd_solver="covariance_eigh")):
        with pytest.raises(MemoryError, match="components"):
            model.fit(X)


def test_has_the_peers_signature():
    assert_same_signature(PCA, peers.PCA)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("shape", [(200, 30), (40, 30), (700, 80), (520, 90)])
def test_solvers_agree_with_the_peer(solver, whiten, shape):
    assert_agree({"n_components": 4, "svd_solver": solver, "whiten": whiten}, spectrum_data(*shape))


@pytest.mark.parametrize("solver", ["full", "arpack", "randomized"])
def test_more_features_than_rows(solver):
    assert_agree({"n_components": 4, "svd_solver": solver}, spectrum_data(25, 60))


@pytest.mark.parametrize("n_components", [None, 0, 0.5, 0.99, "mle"])
@pytest.mark.parametrize("solver", SOLVERS[:2])
def test_ways_to_choose_the_number(n_components, solver, rng):
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 12)) + 0.4 * rng.normal(size=(300, 12))
    assert_agree({"n_components": n_components, "svd_solver": solver}, X)


@pytest.mark.parametrize("seed", range(8))
def test_minka_agrees_with_the_peer(seed):
    X = spectrum_data(25, 10, seed)
    assert PCA("mle").fit(X).n_components_ == peers.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize("normalizer", ["QR", "LU", "none"])
def test_a_rough_randomized_fit_is_the_peers(normalizer):
    settings = {"iterated_power": 1, "n_oversamples": 2, "power_iteration_normalizer": normalizer}
    assert_agree({"n_components": 3, "svd_solver": "randomized", **settings}, spectrum_data())


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh"])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array])
def test_sparse_equals_dense_even_far_from_the_origin(solver, layout, rng):
    X = spectrum_data() * (rng.random((200, 30)) < 0.3)
    X[:, 2] += 1e9
    dense, model = PCA(3, svd_solver="full").fit(X), PCA(3, svd_solver=solver).fit(layout(X))
    assert_allclose(model.explained_variance_ratio_, dense.explained_variance_ratio_, rtol=1e-9)
    assert_allclose(model.transform(layout(X)), dense.transform(X), atol=1e-5)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [0, 3, 8])
def test_the_likelihood_is_that_of_its_gaussian(whiten, k):
    X = spectrum_data(d=8)
    model = PCA(k, whiten=whiten).fit(X)
    variances, axes = np.linalg.eigh(np.cov(X.T))
    variances[: 8 - k] = variances[: 8 - k].sum() / max(8 - k, 1)
    covariance = axes * variances @ axes.T
    assert_allclose(model.get_covariance(), covariance, atol=1e-10)
    assert_allclose(model.get_precision() @ covariance, np.eye(8), atol=1e-9)
    assert_allclose(
        model.score_samples(X), stats.multivariate_normal.logpdf(X, X.mean(0), covariance)
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 2e3)])
def test_far_from_the_origin(solver, dtype, offset):
    X = (spectrum_data(d=5) + offset).astype(dtype)
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(float) - offset))[::-1]
    model = PCA(4, svd_solver=solver).fit(X)
    assert model.components_.dtype == model.transform(X).dtype == dtype
    assert_allclose([*model.explained_variance_, model.noise_variance_], exact, rtol=1e-6)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 1e8])
def test_wide_covariances(order, offset, rng):
    X = np.asarray(rng.normal(size=(400, 260)) * np.linspace(1, 9, 260) + 2 + offset, order=order)
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    for k in (3, 100):
        model = PCA(k, svd_solver="covariance_eigh")
        assert_allclose(np.cov(model.fit_transform(X).T), np.diag(variances[:k]), atol=1e-5)
    X[1, 1] = np.nan
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match="NaN"):
            method(X)


@pytest.mark.parametrize("solver", SOLVERS[:2])
def test_mixed_units(solver):
    X = spectrum_data(d=4) * [1, 1e9, 1, 1]
    exact = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / 199
    model = PCA(3, svd_solver=solver).fit(X)
    assert_allclose([*model.explained_variance_, model.noise_variance_], exact, rtol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_any_unit(solver, unit):
    X, model = spectrum_data(), PCA(3, svd_solver=solver, whiten=True, random_state=0)
    assert_allclose(model.fit_transform(X * unit), model.fit_transform(X), atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_data(solver):
    X = np.full((9, 3), 0.1)
    model = PCA(2, svd_solver=solver, whiten=True).fit(X)
    assert_array_equal(model.explained_variance_ratio_, 0)
    assert_allclose(model.transform(X), 0, atol=1e-15)
    with pytest.raises(ValueError, match="Lower n_components"):
        model.score(X)


@pytest.mark.parametrize(
    "model",
    [PCA(31), PCA(-1), PCA(1.0), PCA(30, svd_solver="arpack"), PCA("mle", svd_solver="randomized")],
)
def test_impossible_numbers_of_components(model):
    with pytest.raises(ValueError, match="n_components"):
        model.fit(spectrum_data())
