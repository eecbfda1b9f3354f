"""Readers of the bundled files."""

from importlib.resources import files

import numpy as np

from cs725._base.types import Floats, Indices


def load_letter() -> tuple[Floats, Indices]:
    """Return the Letter Recognition data: 20,000 distorted capital letters, with 16 features each.

    By David J. Slate, from the UCI Machine Learning Repository (doi:10.24432/C5ZP40), under
    CC BY 4.0. Here the letters are coded as numbers. The first 16,000 rows are the customary
    training set.

    Returns
    -------
    X : ndarray of shape (20000, 16)
        Pixel counts, moments and edge counts, each a whole number from 0 to 15.
    y : ndarray of shape (20000,)
        The letter, from 0 for A to 25 for Z.

    Examples
    --------
    >>> from cs725.datasets import load_letter
    >>> X, y = load_letter()
    >>> X.shape, chr(ord("A") + y[0])
    ((20000, 16), 'T')
    """
    with files("cs725.datasets").joinpath("letter.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["X"].astype(np.float64), arrays["y"].astype(np.intp)
