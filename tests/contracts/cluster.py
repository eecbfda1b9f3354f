from cs725.cluster import KMeans

INSTANCES = {"KMeans": [KMeans(2, n_init=2)]}

_DRAWS = "The start is drawn at random, so it depends on the order and number of the rows."
EXPECTED_FAILURES = {
    "KMeans": {
        "check_sample_weight_equivalence_on_dense_data": _DRAWS,
        "check_sample_weight_equivalence_on_sparse_data": _DRAWS,
    }
}
