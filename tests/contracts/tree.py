EXPECTED_FAILURES = {
    "OrdinalTreeClassifier": {
        "check_classifiers_classes": "strings with no given order are refused"
    },
}
