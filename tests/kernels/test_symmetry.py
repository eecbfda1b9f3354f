"""Values that are filled in by symmetry, against the same values computed directly."""

import pytest
from numpy.testing import assert_array_equal

from tests.kernels.reference import KERNELS, WIDTH


@pytest.mark.parametrize("name", ["linear", "polynomial", "gaussian", "laplacian"])
@pytest.mark.parametrize("n", [120, 121, 275])
def test_a_gram_matrix_of_several_blocks(name, n, rng):
    kernel, X = KERNELS[name][0], rng.normal(size=(n, WIDTH))
    assert_array_equal(kernel(X), kernel(X, X.copy()))
