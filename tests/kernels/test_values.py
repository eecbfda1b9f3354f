from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import cs725
from cs725.kernels import (
    FromFunction,
    Gaussian,
    Laplacian,
    Linear,
    Polynomial,
    Scaled,
    Sigmoid,
    Spectrum,
    is_psd,
)
from tests.kernels.reference import KERNELS, WIDTH, S, gram

pytestmark = pytest.mark.simd


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("layouts", ["dd", "ss", "sd"])
@pytest.mark.parametrize("m", [1, 131])
def test_gram_and_diagonal_match_the_formula(name, layouts, m, rng):
    kernel, formula = KERNELS[name]
    X, Z = (rng.normal(size=(n, WIDTH)) * (rng.random((n, WIDTH)) < 0.7) for n in (27, m))
    A, B = (sparse.csr_array(M) if kind == "s" else M for M, kind in zip((X, Z), layouts))
    assert_allclose(kernel(A, B), gram(formula, X, Z), rtol=1e-12, atol=1e-12)
    assert_allclose(kernel(A), gram(formula, X, X), rtol=1e-12, atol=1e-12)
    assert_allclose(kernel.diag(A), [formula(x, x) for x in X], rtol=1e-12, atol=1e-12)


@given(st.integers(1, 60), st.integers(1, 150), st.integers(1, 700), st.booleans())
def test_any_shape(n, m, d, as_sparse):
    rng = np.random.default_rng(n + m + d)
    X, Z = (rng.normal(size=(k, d)) * (rng.random((k, d)) < 0.3) for k in (n, m))
    A, B = (sparse.csr_array(X), sparse.csr_array(Z)) if as_sparse else (X, Z)
    assert_allclose(Linear()(A, B), X @ Z.T, rtol=0, atol=1e-11)
    assert_allclose(Gaussian(1 / d)(A, B), np.exp(-cdist(X, Z, "sqeuclidean") / d), rtol=1e-12)
    assert_allclose(Laplacian(1 / d)(A, B), np.exp(-cdist(X, Z, "cityblock") / d), rtol=1e-12)


@pytest.mark.parametrize("name", ["gaussian", "gaussian-matrix", "gaussian-diagonal", "laplacian"])
def test_far_from_the_origin(name, rng):
    kernel, formula = KERNELS[name]
    X = rng.normal(size=(30, WIDTH)) + np.array([1.7e9, 0, 0, 0])
    assert_allclose(kernel(X), gram(formula, X, X), rtol=1e-12)


def test_sparse_rows_far_from_the_origin(rng):
    X = rng.normal(size=(30, WIDTH)) + 1.7e9
    kernel, formula = KERNELS["gaussian"]
    assert_allclose(kernel(sparse.csr_array(X)), gram(formula, X, X), rtol=1e-12)


def test_huge_values_give_the_limit_or_an_error():
    X = np.arange(1.0, 7)[:, None] * 1e300
    assert_array_equal(Gaussian()(X), np.eye(6))
    with pytest.raises(ValueError, match="overflow"):
        Polynomial()(X)


def test_sigmoid_is_accurate_at_every_scale():
    x = np.r_[0, np.geomspace(1e-12, 1e3, 200), -np.geomspace(1e-12, 1e3, 200)]
    assert_allclose(Sigmoid()([[1.0]], x[:, None])[0], np.tanh(x), rtol=5e-14)


def test_threads_do_not_change_a_value(rng):
    X, results = rng.normal(size=(500, WIDTH)), []
    for n_threads in (1, 7):
        with cs725.config_context(n_threads=n_threads):
            results.append(KERNELS["nested"][0](X))
    assert_array_equal(*results)


@given(
    st.lists(st.text("ab\N{SNOWMAN}\0", max_size=30), min_size=2, max_size=9), st.integers(1, 20)
)
def test_spectrum_counts_common_substrings(texts, k):
    def common(a, b):
        first, second = (Counter(s[i : i + k] for i in range(len(s) - k + 1)) for s in (a, b))
        return sum(count * second[key] for key, count in first.items())

    assert_array_equal(Spectrum(k)(texts), gram(common, texts, texts))
    assert_array_equal(Spectrum(k)(texts[:1], texts[1:]), gram(common, texts[:1], texts[1:]))
    assert_array_equal(Spectrum(k).diag(texts), [common(text, text) for text in texts])


def test_strings_and_numbers_in_one_table():
    table = pd.DataFrame({"text": ["abc", "bcd", "xyz"], "size": [1.0, 2.0, 3.0]})
    kernel = Spectrum(2).on("text") + Linear().on(["size"])
    assert_array_equal(kernel(table), [[3, 3, 3], [3, 6, 6], [3, 6, 11]])


def test_a_function_on_any_objects():
    kernel = 2 * FromFunction(lambda a, b: len(a & b)).normalized()
    assert_allclose(kernel([{1}, {1, 2, 3, 4}, set()]), [[2, 1, 0], [1, 2, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a, b: 1 / 0, ZeroDivisionError),
        (lambda a, b: np.nan, ValueError),
        (lambda a, b: "text", TypeError),
        (lambda a, b: [1, 2], TypeError),
    ],
)
def test_a_faulty_function_raises(function, error):
    with pytest.raises(error):
        FromFunction(function)([1, 2, 3])


@pytest.mark.parametrize(
    "make",
    [
        lambda: -1.0 * Linear(),
        lambda: Scaled(Linear(), -1.0),
        lambda: Linear() ** 0.5,
        lambda: Linear(-S),
        lambda: Linear([1, -1, 1, 1]),
        lambda: Linear(np.triu(S)),
        lambda: Linear(np.eye(3)),
        lambda: Linear(np.diag([1e9, 1, 1, -1e-3])),
        lambda: Gaussian(-1),
        lambda: Gaussian(1, np.full((4, 4), np.nan)),
        lambda: Polynomial(2.5),
        lambda: Linear().on([4]),
        lambda: Linear().on(["a"]),
        lambda: Linear().on(slice(0)),
        lambda: Sigmoid(1, -9).normalized(),
    ],
)
def test_what_is_no_kernel_is_refused(make):
    with pytest.raises(ValueError):
        make()(np.ones((2, WIDTH)))


def test_numpy_scalars_scale_a_kernel():
    assert (np.float64(2) * Linear())([[3.0]]) == 18


def test_is_psd(rng):
    X = rng.normal(size=(60, WIDTH))
    for name, (kernel, _) in KERNELS.items():
        assert is_psd(kernel(X)) == (name != "sigmoid")
    assert is_psd(np.zeros((3, 3)))
    assert not is_psd([[0, 1e-3], [1e-3, 1]])
    with pytest.raises(ValueError, match="square"):
        is_psd(X)


def test_two_frames_must_have_the_same_columns(rng):
    frame = pd.DataFrame(rng.normal(size=(4, 2)), columns=["a", "b"])
    assert_allclose(Linear().on("a")(frame, frame[:2]), np.outer(frame["a"], frame["a"][:2]))
    with pytest.raises(ValueError, match="same columns"):
        Linear().on("a")(frame, frame[["b", "a"]])
