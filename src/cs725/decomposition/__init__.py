"""Principal components, and Gaussian models with a few latent factors."""

from cs725.decomposition._factor_analysis import FactorAnalysis
from cs725.decomposition._pca import PCA
from cs725.decomposition._probabilistic import ProbabilisticPCA
from cs725.decomposition._supervised_classifier import SupervisedPPCAClassifier
from cs725.decomposition._supervised_regressor import SupervisedPPCARegressor

__all__ = [
    "PCA",
    "FactorAnalysis",
    "ProbabilisticPCA",
    "SupervisedPPCAClassifier",
    "SupervisedPPCARegressor",
]
