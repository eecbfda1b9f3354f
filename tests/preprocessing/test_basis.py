import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

from cs725.linear_model import LinearRegression
from cs725.preprocessing import BasisExpansion


@given(st.integers(1, 4), st.integers(1, 5), st.booleans(), st.booleans())
def test_polynomial_terms_are_the_peers(d, degree, interaction_only, include_bias):
    X = np.random.default_rng(d).normal(size=(7, d))
    options = {"degree": degree, "interaction_only": interaction_only, "include_bias": include_bias}
    ours, peer = BasisExpansion(**options), PolynomialFeatures(**options)
    assert_allclose(ours.fit_transform(X), peer.fit_transform(X), rtol=1e-13)
    assert_array_equal(ours.get_feature_names_out(), peer.get_feature_names_out())


def test_gaussians_far_from_the_origin(rng):
    X, centers = rng.integers(5, size=(20_000, 2)), rng.integers(5, size=(9, 2))
    basis = BasisExpansion("gaussian", centers=centers + 1e12, width=1.5, include_bias=True)
    expected = np.exp(-((X[:, None] - centers) ** 2).sum(axis=2) / (2 * 1.5**2))
    assert_allclose(basis.fit_transform(X + 1e12), np.c_[np.ones(len(X)), expected], rtol=1e-12)


def test_centres_are_distinct_seeded_rows(rng):
    X = np.repeat(rng.normal(size=(6, 2)), 5, axis=0)
    first, second = (BasisExpansion("gaussian", centers=4, random_state=3).fit(X) for _ in "ab")
    assert_array_equal(first.centers_, second.centers_)
    every = BasisExpansion("gaussian", centers=50).fit(X)
    assert_array_equal(np.unique(every.centers_, axis=0), np.unique(X, axis=0))
    assert every.n_output_features_ == 6


@pytest.mark.parametrize("d", [1, 2])
def test_constant_data_gets_one_centre(d):
    assert_array_equal(
        BasisExpansion("gaussian").fit_transform(np.full((3, d), 7)), np.ones((3, 1))
    )


@pytest.mark.parametrize("basis", [BasisExpansion(degree=9), BasisExpansion("gaussian")])
def test_a_linear_model_fits_a_sine(basis):
    X = np.linspace(0, 6, 100)[:, None]
    features = basis.fit_transform(X)
    assert LinearRegression().fit(features, np.sin(X)).score(features, np.sin(X)) > 0.9999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "spline"}, "kind"),
        ({"degree": 0}, "degree"),
        ({"degree": 900}, "limit"),
        ({"degree": 3}, "overflow"),
        ({"kind": "gaussian", "width": 0}, "width"),
        ({"kind": "gaussian", "centers": [[1.0]]}, "centers"),
        ({"kind": "gaussian", "centers": np.empty((0, 4))}, "centers"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        BasisExpansion(**options).fit_transform(np.full((2, 4), 1e120))
