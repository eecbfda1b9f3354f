from cs725.kernels import Gaussian
from cs725.structured import Multiclass, StructuredSVM

NOT_TABULAR = {
    "CRF": "X and y are lists of sequences.",
    "WindowFeatures": "X is a list of sequences of tokens.",
}
INSTANCES = {
    "StructuredSVM": [
        StructuredSVM(Multiclass(), tol=1e-2, max_iter=50),
        StructuredSVM(Multiclass(kernel=Gaussian(0.1)), tol=1e-2, solver="cutting_plane"),
    ],
}
EXPECTED_FAILURES = {
    "StructuredSVM": {
        f"check_sample_weight_equivalence_on_{form}_data": "They agree only to the tolerance."
        for form in ("dense", "sparse")
    }
}
