from cs725.neighbors import KernelDensity, KNeighborsClassifier, KNeighborsRegressor

INSTANCES = {
    "KernelDensity": [KernelDensity(), KernelDensity(bandwidth="loo")],
    "KNeighborsClassifier": [KNeighborsClassifier(), KNeighborsClassifier(algorithm="kd_tree")],
    "KNeighborsRegressor": [KNeighborsRegressor(), KNeighborsRegressor(metric="precomputed")],
}

EXPECTED_FAILURES = {
    "OrdinalKNeighborsClassifier": {
        "check_classifiers_classes": "strings with no given order are refused",
        "check_classifiers_train": "it wants the likeliest class, and this predicts the median",
    },
}
