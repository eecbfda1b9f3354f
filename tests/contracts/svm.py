from cs725.kernels import Laplacian
from cs725.svm import (
    SVC,
    SVDD,
    SVR,
    LinearSVC,
    LinearSVR,
    MarginClassifier,
    NuSVC,
    NuSVR,
    OneClassSVM,
    OrdinalSVM,
    SupportVectorClustering,
    SupportVectorDensity,
)

# Weights equal repeated rows only for a fixed gamma, and only as closely as tol allows.
EXACT = {"gamma": 0.2, "tol": 1e-10}
# On the checks' few, close points a smooth kernel is nearly singular, and that tol takes minutes.
ROUGH = {"kernel": Laplacian(0.2), "tol": 1e-10}

INSTANCES = {
    "SVC": [SVC(**EXACT), SVC(kernel="precomputed", tol=1e-10)],
    "LinearSVC": [LinearSVC(), LinearSVC(loss="hinge", tol=1e-10)],
    "LinearSVR": [LinearSVR(tol=1e-10)],
    "MarginClassifier": [
        MarginClassifier(tol=1e-10),
        MarginClassifier("exponential", tol=1e-10),
        MarginClassifier("logistic", kernel="rbf", **EXACT),
    ],
    "NuSVC": [NuSVC(nu=0.3, **ROUGH)],
    "SVR": [SVR(**EXACT), SVR(loss="huber", **EXACT)],
    "NuSVR": [NuSVR(**EXACT)],
    "OneClassSVM": [OneClassSVM(**EXACT)],
    "SVDD": [SVDD(**EXACT)],
    "SupportVectorClustering": [SupportVectorClustering(**EXACT)],
    "SupportVectorDensity": [SupportVectorDensity(0.5, 1.0), SupportVectorDensity()],
    "OrdinalSVM": [OrdinalSVM(**ROUGH), OrdinalSVM(constraints="explicit", **ROUGH)],
}

ON_THE_BOUNDARY = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")],
    "free support vectors lie on the boundary, so tol decides their predicted side",
)
EXPECTED_FAILURES = {
    "NuSVC": {"check_class_weight_classifiers": "weights of 1000 and 0.0001 make nu infeasible"},
    "OneClassSVM": ON_THE_BOUNDARY,
    "SVDD": ON_THE_BOUNDARY,
    "OrdinalSVM": {"check_classifiers_classes": "strings with no given order are refused"},
}
