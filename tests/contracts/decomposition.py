from cs725.decomposition import PCA, FactorAnalysis

INSTANCES = {
    "PCA": [PCA(), PCA(1, svd_solver="randomized", whiten=True)],
    "FactorAnalysis": [FactorAnalysis(), FactorAnalysis(1, missing="marginalize")],
}
