"""Mixture models, fitted by EM."""

from cs725.mixture._experts import MixtureOfExperts
from cs725.mixture._gaussian import GaussianMixture
from cs725.mixture._generic import Mixture

__all__ = ["GaussianMixture", "Mixture", "MixtureOfExperts"]
