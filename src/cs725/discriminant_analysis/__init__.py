"""Classifiers with one Gaussian for each class, and Fisher's projection."""

from cs725.discriminant_analysis._linear import LinearDiscriminantAnalysis
from cs725.discriminant_analysis._quadratic import QuadraticDiscriminantAnalysis

__all__ = ["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"]
