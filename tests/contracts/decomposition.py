from cs725.decomposition import (
    PCA,
    FactorAnalysis,
    SupervisedPPCAClassifier,
    SupervisedPPCARegressor,
)

INSTANCES = {
    "PCA": [PCA(), PCA(1, svd_solver="randomized", whiten=True)],
    "FactorAnalysis": [FactorAnalysis(), FactorAnalysis(1, missing="marginalize")],
    # The checks fit pure noise, whose flat likelihood makes the default tol slow.
    "SupervisedPPCAClassifier": [SupervisedPPCAClassifier(tol=1e-3)],
    "SupervisedPPCARegressor": [SupervisedPPCARegressor(noise="diagonal", tol=1e-3)],
}
