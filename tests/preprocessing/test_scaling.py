import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.preprocessing
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cs725.preprocessing import StandardScaler, TableEncoder
from tests.support import assert_same_signature, missing_members


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.booleans())
def test_the_scaler_matches_the_peer(seed, with_mean, with_std, as_sparse):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(20, 4)) * (rng.random((20, 4)) < 0.7), rng.random(20)
    X[3, 1], X[:, 2] = np.nan, 0
    X = sparse.csr_array(X) if as_sparse and not with_mean else X
    ours, peer = (
        cls(with_mean=with_mean, with_std=with_std)
        .fit(X[:9], sample_weight=weights[:9])
        .partial_fit(X[9:], sample_weight=weights[9:])
        for cls in (StandardScaler, sklearn.preprocessing.StandardScaler)
    )
    assert not missing_members(ours, peer) - {"set_transform_request", "set_callbacks"}
    for name in ("mean_", "var_", "scale_", "n_samples_seen_")[: 3 + (with_mean or with_std)]:
        mine, theirs = getattr(ours, name), getattr(peer, name)
        assert mine is theirs is None or np.allclose(mine, theirs)
    dense = (lambda A: A.toarray()) if sparse.issparse(X) else np.asarray
    assert_allclose(dense(ours.transform(X)), dense(peer.transform(X)), atol=1e-12)
    assert_allclose(dense(ours.inverse_transform(ours.transform(X))), dense(X), atol=1e-12)


def test_the_scalers_signature():
    assert_same_signature(StandardScaler, sklearn.preprocessing.StandardScaler)


def test_the_scaler_far_from_the_origin():
    X = np.c_[1.7e12 + np.arange(999.0) % 3, np.full(999, 0.1), 1e-30 * (np.arange(999) % 3)]
    assert_allclose(StandardScaler().fit(X).scale_, np.sqrt([2 / 3, 1, 2e-60 / 3]), rtol=1e-9)
    with pytest.raises(ValueError, match="overflows"):
        StandardScaler().fit([[1e300], [-1e300]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_encoder(frame):
    training = frame({"size": [1.0, None, 5.0, 9.0], "kind": ["b", "a", None, "z"]})
    encoder = TableEncoder(add_indicator=True).fit(training, sample_weight=[1, 1, 1, 0])
    names = ["size", "size_missing", "kind_a", "kind_b", "kind_missing"]
    assert encoder.get_feature_names_out().tolist() == names
    found = encoder.transform(frame({"size": [7.0, None, 3.0], "kind": ["a", "new", None]}))
    assert_array_equal(found, [[2, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 0, 1]])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_long_constant_sparse_column_is_not_scaled(weighted, rng):
    X, weights = sparse.csr_array(np.full((10_000, 1), 0.1)), rng.random(10_000)
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weights if weighted else None)
    assert scaler.scale_ == 1
