"""Small regression problems, and the layouts that every regressor accepts."""

import numpy as np
from scipy import sparse

LAYOUTS = [np.asarray, sparse.csr_array, sparse.csc_matrix]


def regression(n, d, seed=0, n_targets=None, density=0.7):
    """Correlated columns with zeros and non-zero means, targets, and weights that include 0."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) + 1) * (rng.random((n, d)) < density)
    outputs = () if n_targets is None else (n_targets,)
    coef = rng.normal(size=(d, *outputs)) * (rng.random((d, *outputs)) < 0.6)
    y = X @ coef + rng.normal(size=(n, *outputs)) + 3
    return X, y, rng.uniform(0.2, 3, size=n) * (np.arange(n) % 7 != 3)


def assert_same_fit(ours, peer, atol=1e-8, names=("coef_", "intercept_")):
    for name in names:
        found, expected = getattr(ours, name), getattr(peer, name)
        assert np.shape(found) == np.shape(expected), name
        np.testing.assert_allclose(found, expected, rtol=atol, atol=atol, err_msg=name)
