from cs725.distributions import (
    Gaussian,
    Independent,
    NormalInverseWishart,
)
from cs725.generative import BayesClassifier, ParzenClassifier
from cs725.neighbors import KernelDensity

_DIAGONAL = Gaussian(covariance_type="diag", prior=NormalInverseWishart(0, 0.01, 1, 0.1))

INSTANCES = {
    "BayesClassifier": [
        BayesClassifier(Gaussian(reg_covar=0.01)),
        BayesClassifier(Independent(continuous=_DIAGONAL)),
        BayesClassifier(KernelDensity()),
    ],
    "ParzenClassifier": [ParzenClassifier()],
}
