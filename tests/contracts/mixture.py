from cs725.mixture import GaussianMixture, Mixture, MixtureOfExperts

# With one component the start is not random, so weights must equal repeated rows.
INSTANCES = {
    "GaussianMixture": [
        GaussianMixture(),
        GaussianMixture(covariance_type="diag", missing="marginalize"),
    ],
    "Mixture": [Mixture()],
    "MixtureOfExperts": [MixtureOfExperts(1)],
}

_FLAT = "Like its component, a Mixture reads a 1-D X as one column."
EXPECTED_FAILURES = {"Mixture": {"check_fit1d": _FLAT, "check_fit2d_predict1d": _FLAT}}
