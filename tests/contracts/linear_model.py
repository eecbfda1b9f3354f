EXPECTED_FAILURES = {
    "Ridge": {
        "check_non_transformer_estimators_n_iter": "n_iter_ is None for a direct solver, as in "
        "scikit-learn",
    },
}
