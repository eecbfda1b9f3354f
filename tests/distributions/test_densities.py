"""Densities and estimates without a prior, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats

from cs725.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Dirichlet,
    Exponential,
    Gamma,
    Gaussian,
    Multinomial,
    NormalInverseWishart,
    Poisson,
)
from cs725.exceptions import DegenerateError

GRID = np.array([-1, 0, 1e-9, 0.3, 0.999, 1, 2, 2.5, 17, 400])
SCALAR = [
    *((Bernoulli(p), stats.bernoulli(p)) for p in (0, 0.3, 1)),
    *((Poisson(rate), stats.poisson(rate)) for rate in (0, 2.5, 300)),
    (Exponential(2.5), stats.expon(scale=0.4)),
    *((Gamma(a, 2), stats.gamma(a, scale=0.5)) for a in (0.4, 1, 3, 700)),
    *((Beta(a, b), stats.beta(a, b)) for a, b in [(0.4, 0.5), (1, 1), (1, 3), (2, 5), (80, 900)]),
    (Gaussian(1, 4), stats.norm(1, 2)),
    (Categorical([0.2, 0.0, 0.8]), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.0, 0.8]))),
]


@pytest.mark.parametrize(("ours", "theirs"), SCALAR, ids=lambda x: repr(x)[:24])
def test_scalar_density_and_samples(ours, theirs):
    log_density = theirs.logpmf if hasattr(theirs, "logpmf") else theirs.logpdf
    assert_allclose(ours.score_samples(GRID), log_density(GRID), rtol=1e-11, atol=1e-12)
    draws = ours.sample(20_000, random_state=0)
    points = theirs.ppf([0.1, 0.3, 0.5, 0.9])
    assert_allclose((draws <= points).mean(axis=0), theirs.cdf(points), atol=0.015)


def test_vector_densities_and_samples(rng):
    A = rng.normal(size=(3, 3))
    mean, p = rng.normal(size=3), [0.2, 0.3, 0.5]
    pairs = [
        (Gaussian(mean, A @ A.T), stats.multivariate_normal(mean, A @ A.T)),
        (Gaussian(mean, p, covariance_type="diag"), stats.multivariate_normal(mean, p)),
        (Gaussian(mean, 2, covariance_type="spherical"), stats.multivariate_normal(mean, 2)),
        (Multinomial(p, n_trials=7), stats.multinomial(7, p)),
        (Dirichlet([0.5, 2, 60]), stats.dirichlet([0.5, 2, 60])),
    ]
    for ours, theirs in pairs:
        X = ours.sample(50_000, random_state=0)
        log_density = theirs.logpmf if hasattr(theirs, "logpmf") else theirs.logpdf
        assert_allclose(ours.score_samples(X[:20]), [log_density(x) for x in X[:20]], rtol=1e-10)
        expected = theirs.cov() if callable(theirs.cov) else theirs.cov
        assert_allclose(np.cov(X.T), expected, atol=0.03 * expected.max())


def test_rows_outside_the_support_are_impossible():
    scores = Multinomial([0.5, 0.5, 0], n_trials=2).score_samples(
        sparse.csr_array([[1, 1, 0], [1, 0, 1], [1, 0, 0], [3, -1, 0]])
    )
    assert_allclose(scores, [np.log(0.5), -np.inf, -np.inf, -np.inf])
    scores = Dirichlet(1).score_samples([[0.5, 0.5, 0], [0.5, 0.6, 0.1], [1.5, -0.5, 0]])
    assert_allclose(scores, [np.log(2), -np.inf, -np.inf])
    assert Gamma([0.5, 2], 1).score_samples([[0, 0]]) == -np.inf


def test_closed_form_estimates(rng):
    X = rng.poisson(3, (50, 2)) + 0.0
    for estimate in (None, "mle", "moments"):
        assert_allclose(Poisson(estimate=estimate).fit(X).rate_, X.mean(axis=0))
        assert_allclose(Exponential(estimate=estimate).fit(X).rate_, 1 / X.mean(axis=0))
        assert_allclose(Bernoulli(estimate=estimate).fit(X > 2).p_, (X > 2).mean(axis=0))
        assert_allclose(Multinomial(estimate=estimate).fit(X).p_, X.sum(axis=0) / X.sum())
        assert_allclose(Gaussian(estimate=estimate).fit(X).covariance_, np.cov(X.T, bias=True))
    assert_allclose(Gaussian(covariance_type="diag").fit(X).covariance_, X.var(axis=0))
    assert_allclose(Gaussian(covariance_type="spherical").fit(X).covariance_, X.var(axis=0).mean())
    assert_allclose(
        Gaussian(mean=0, reg_covar=[1, 2]).fit(X).covariance_, X.T @ X / 50 + np.diag([1, 2])
    )
    held = Gaussian(covariance=3).fit(X)
    assert_allclose(held.mean_, X.mean(axis=0))
    assert_array_equal(held.covariance_, 3 * np.eye(2))


@pytest.mark.parametrize("a", [0.02, 0.7, 5, 400])
def test_gamma_and_beta_estimates(a):
    x = Gamma(a, 3).sample(300, 0)[:, 0]
    for ours, held in [
        (Gamma(), {}),
        (Gamma(shape=2), {"fa": 2}),
        (Gamma(rate=0.5), {"fscale": 2}),
    ]:
        shape, _, scale = stats.gamma.fit(x, floc=0, **held)
        assert_allclose([ours.fit(x).shape_[0], ours.rate_[0]], [shape, 1 / scale], rtol=1e-8)
    matched = Gamma(estimate="moments").fit(x)
    assert_allclose(
        stats.gamma.stats(matched.shape_[0], scale=1 / matched.rate_[0]), (x.mean(), x.var())
    )

    x = Beta(a, 3).sample(300, 0)[:, 0]
    for ours, held in [(Beta(), {}), (Beta(a=2), {"fa": 2}), (Beta(b=2), {"fb": 2})]:
        ours.fit(x)
        assert ours.convergence_.converged
        gradient = stats.beta.logpdf(
            x[:, None], ours.a_ * [1 - 1e-5, 1 + 1e-5, 1, 1], ours.b_ * [1, 1, 1 - 1e-5, 1 + 1e-5]
        ).mean(axis=0)
        slopes = {"fa": gradient[1] - gradient[0], "fb": gradient[3] - gradient[2]}
        assert max(abs(slope) for name, slope in slopes.items() if name not in held) < 1e-11
    matched = Beta(estimate="moments").fit(x)
    assert_allclose(stats.beta.stats(matched.a_[0], matched.b_[0]), (x.mean(), x.var()))


@pytest.mark.parametrize("unit", [1e-9, 1e-16, 1e-60])
def test_a_beta_of_tiny_proportions_is_a_gamma(unit):
    x = Gamma(0.3, 1).sample(50, 0) * unit
    beta, gamma = Beta().fit(x), Gamma().fit(x)
    assert_allclose([beta.a_, beta.b_], [gamma.shape_, gamma.rate_], rtol=1e-7)
    assert_allclose(beta.score_samples(x), gamma.score_samples(x), rtol=1e-7)
    held = Gamma(rate=1).fit(x)
    assert_allclose(special.digamma(held.shape_), np.log(x).mean())


def test_dirichlet_estimates():
    X = Dirichlet([0.3, 2, 9]).sample(200, 0)
    best = optimize.minimize(
        lambda z: -stats.dirichlet.logpdf(X.T, np.exp(z)).mean(), np.zeros(3), tol=1e-9
    )
    assert_allclose(Dirichlet().fit(X).alpha_, np.exp(best.x), rtol=1e-5)
    matched = stats.dirichlet(Dirichlet(estimate="moments").fit(X).alpha_)
    assert_allclose([*matched.mean(), matched.var().sum()], [*X.mean(axis=0), X.var(axis=0).sum()])


@pytest.mark.parametrize("chunks", [1, 7])
def test_far_from_the_origin(chunks, rng):
    def fitted(model, X):
        return model.update(sum(map(model.statistics, np.array_split(X, chunks))))

    X = 1e9 + rng.normal(size=(700, 2))
    near = X - 1e9
    assert_allclose(fitted(Gaussian(), X).covariance_, np.cov(near.T, bias=True), atol=1e-6)
    gappy = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    model = fitted(Gaussian(covariance_type="diag"), gappy)
    assert_allclose(model.covariance_, np.nanvar(gappy - 1e9, axis=0), rtol=1e-6)
    # A gamma this narrow is a Gaussian.
    model = fitted(Gamma(), X)
    assert_allclose(model.shape_ / model.rate_**2, near.var(axis=0), rtol=1e-6)
    normal = stats.norm.logpdf(near, near.mean(axis=0), near.std(axis=0)).sum(axis=1)
    assert_allclose(model.score_samples(X), normal, atol=1e-5)
    model = fitted(Beta(), 0.3 + near * 1e-6)
    assert_allclose(0.21 / (model.a_ + model.b_), near.var(axis=0) * 1e-12, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "X", "remedy"),
    [
        (Gaussian(), [[1, 2], [2, 4], [3, 6]], "reg_covar"),
        (Gaussian(), [[0.1, 2], [0.1, 4], [0.1, 7]], "column 0 is constant.*reg_covar"),
        (Gaussian(covariance_type="diag"), [[1, 0.1], [2, 0.1], [3, None]], "column 1 is constant"),
        (Gaussian(), [[1, None], [2, None]], "Column 1 has no values"),
        (Gaussian(covariance_type="spherical"), [[1, None], [2, None]], "Column 1 has no values"),
        (Gaussian(), [[0, 1], [1, 1], *[[x, None] for x in range(99)]], "column 1 is constant"),
        (Bernoulli(), [[1, None]], "Beta prior"),
        (Categorical(), [["a", None]], "categories="),
        (Multinomial(), [[0, 0]], "Dirichlet prior"),
        (Exponential(), [0, 0], "Gamma prior"),
        (Gamma(), [0.1, 0.1, 0.1], "known shape"),
        (Beta(), [0.1, 0.1, 0.1], "known a or b"),
        (Dirichlet(), [[0.1, 0.2, 0.7]] * 3, "known alpha"),
        (Gaussian(prior=NormalInverseWishart(0, 1, 0.5, 1), estimate="mean"), [1], "dof"),
    ],
)
def test_degenerate_data_names_the_remedy(model, X, remedy):
    with pytest.raises(DegenerateError, match=remedy):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (Bernoulli(), [0, 2], "zeros and ones, but row 1"),
        (Poisson(), [1.5], "whole numbers"),
        (Exponential(), [-1], "Negative"),
        (Gamma(), [0, 1], "positive"),
        (Beta(), [0.5, 1], "strictly between"),
        (Dirichlet(), [[0.5, 0.6]], "sum to 1"),
        (Dirichlet(), [[0.5, np.nan]], "NaN"),
        (Multinomial(), [[1, np.nan]], "NaN"),
        (Multinomial(), [1, 2], "Reshape"),
        (Multinomial(n_trials=4), [[1, 2]], "n_trials"),
        (Poisson(), sparse.csr_array([[np.nan]]), "NaN"),
        (Gaussian(), sparse.eye(3), "sparse"),
        (Gaussian(), [["a"]], "numbers"),
        (Gaussian(), [1e200, -1e200], "overflow"),
        (Bernoulli(1.5), [1], "'p'"),
        (Bernoulli([0.5, 0.5]), [1], "length 1"),
        (Multinomial([0.5, 0.6]), [[1, 1]], "sum to 1"),
        (Bernoulli(0.5, prior=Beta(1, 1)), [1], "one or the other"),
        (Bernoulli(prior=Gamma(1, 1)), [1], "None or a Beta"),
        (Bernoulli(prior=Beta(1)), [1], "in full"),
        (Bernoulli(prior=Beta(0, 1)), [1], "'a'"),
        (Bernoulli(estimate="map"), [1], "needs a prior"),
        (Gamma(estimate="map"), [1, 2], "'estimate'"),
        (Categorical(prior=Dirichlet(1), estimate="median"), [1], "'estimate'"),
        (Gaussian(prior=NormalInverseWishart(0, 1, 3, 1), estimate="median"), [[1, 2]], "median"),
        (Gaussian(prior=NormalInverseWishart(0, 1, 1, 1)), [[1, 2]], "'dof'"),
        (Gaussian(covariance=[[1, 2], [2, 1]]), [[1, 2]], "positive definite"),
        (Gaussian(covariance=[[2, 1], [1, 2]], covariance_type="diag"), [[1, 2]], "diagonal"),
        (Gaussian(covariance=[1, 2], covariance_type="spherical"), [[1, 2]], "one number"),
        (Gaussian(covariance_type="tied"), [1, 2], "covariance_type"),
        (Gaussian(reg_covar=-1), [1, 2], "reg_covar"),
    ],
)
def test_bad_data_and_parameters(model, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X)


def symmetric(upper):
    return [[upper[0], upper[1]], [upper[1], upper[2]]]


@pytest.mark.parametrize(
    ("build", "theta"),
    [
        (Bernoulli, [0.3, 0.6]),
        (Poisson, [2.0, 5.0]),
        (Exponential, [2.0]),
        (lambda t: Categorical([*t, 1 - sum(t)]), [0.2, 0.5]),
        (lambda t: Multinomial([*t, 1 - sum(t)], n_trials=4), [0.2, 0.5]),
        (lambda t: Gamma(*t), [3.0, 2.0]),
        (lambda t: Beta(t[::2], t[1::2]), [3.0, 2.0, 1.0, 4.0]),
        (Dirichlet, [1.0, 2.0, 3.0]),
        (lambda t: Gaussian(t[:2], symmetric(t[2:])), [0, 1, 2.0, 0.8, 1.0]),
        (lambda t: Gaussian(t[:2], t[2:], covariance_type="diag"), [0, 1, 2.0, 0.8]),
        (lambda t: Gaussian(t[:2], t[2], covariance_type="spherical"), [0, 1, 2.0]),
    ],
)
def test_fisher_information_is_the_covariance_of_the_score(build, theta):
    theta = np.array(theta)
    model = build(theta)
    X = model.sample(60_000, random_state=0)
    steps = 1e-5 * np.eye(len(theta))
    scores = [build(theta + h).score_samples(X) - build(theta - h).score_samples(X) for h in steps]
    information = model.fisher_information()
    units = np.sqrt(np.outer(*[information.diagonal()] * 2))
    assert_allclose(np.cov(scores) / 4e-10 / units, information / units, atol=0.05)
    assert_allclose(model.cramer_rao_bound(10) @ information * 10, np.eye(len(theta)), atol=1e-12)


def test_information_on_the_edge_is_an_error():
    with pytest.raises(DegenerateError, match="prior"):
        Bernoulli().fit([1, 1]).cramer_rao_bound(2)
