"""Affine maps of rows, which check the rows as they go."""

import numpy as np

from cs725._base.arrays import require_finite
from cs725._base.config import thread_count
from cs725._base.types import Checked, Floats
from cs725._core.counts import linear_scores


def affine_map(X: Checked, slopes: Floats, offsets: Floats, allow_nan: bool = False) -> Floats:
    """``X @ slopes.T + offsets``, for X from ``check_matrix(scan=False)``, dense or CSR.

    Dense X may be float32, and in either order. If NaN is allowed, a row that has one gives NaN
    throughout.
    """
    dense = isinstance(X, np.ndarray)
    if len(slopes) and (not dense or X.flags.c_contiguous):
        result, finite = linear_scores(X, slopes, offsets, None, thread_count())
    else:
        with np.errstate(all="ignore"):
            result = X @ slopes.T + offsets
        # A BLAS may skip the zeros among the slopes, and with them a NaN.
        finite = bool(slopes.any(axis=0).all() and np.isfinite(result).all())
    if not finite:
        require_finite(X if dense else X.data, "X", allow_nan)
        overflown = ~np.isfinite(result[:, np.isfinite(offsets)]).all(axis=1)
        if overflown.any() and not (allow_nan and np.isnan(X[overflown]).any(axis=1).all()):
            raise ValueError("The values in X are so large that the result overflows. Rescale X.")
    return result
