"""Neighbours under compound kernels, against the same kernels in 150-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from cs725.kernels import Gaussian, Laplacian, Linear, Polynomial
from cs725.neighbors import NearestNeighbors


def gaussian(x, z):
    return (-((x - z) @ (x - z))).exp()


def laplacian(x, z):
    return (-abs(x - z).sum()).exp()


KERNELS = {
    "sum": (Gaussian() + Linear(), lambda x, z: gaussian(x, z) + x @ z),
    "polynomial": (Polynomial(3), lambda x, z: (x @ z + 1) ** 3),
    "product": (2 * Linear() ** 2 * Gaussian(), lambda x, z: 2 * (x @ z) ** 2 * gaussian(x, z)),
    "normalized": (
        Polynomial(1).normalized(),
        lambda x, z: (x @ z + 1) / ((x @ x + 1) * (z @ z + 1)).sqrt(),
    ),
    "radial": (
        Gaussian() + 3 * Laplacian().on([0, 1]) * Gaussian().on([2]),
        lambda x, z: gaussian(x, z) + 3 * laplacian(x[:2], z[:2]) * gaussian(x[2:], z[2:]),
    ),
}


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e-10, 1), (1, 1e9), (1e3, 0)])
@pytest.mark.parametrize("name", KERNELS)
def test_no_scale_loses_a_neighbour(rng, name, scale, offset, form):
    kernel, exact = KERNELS[name]
    X = rng.normal(size=(14, 3)) * scale + offset
    queries, points = np.split(np.vectorize(Decimal)(X), [2])
    with localcontext(prec=150, Emin=-(10**9)):
        # k(x, x) is the same for all of a query's pairs, and so is k(z, z) under a radial kernel.
        keys = [
            [exact(z, z) * (name != "radial") - 2 * exact(x, z) for z in points] for x in queries
        ]
        squares = [[exact(x, x) + exact(z, z) - 2 * exact(x, z) for z in points] for x in queries]
    distances, found = NearestNeighbors(metric=kernel).fit(form(X[2:])).kneighbors(form(X[:2]))
    assert_array_equal(found, np.argsort(keys)[:, :5])
    assert_allclose(distances**2, np.sort(np.array(squares, float))[:, :5], rtol=1e-8)
