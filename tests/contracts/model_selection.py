from cs725.linear_model import LogisticRegression, Ridge
from cs725.model_selection import GridSearchCV, NoveltyDetector
from cs725.neighbors import KernelDensity

OPTIONS = {"cv": 2, "error_score": "raise"}
INSTANCES = {
    "NoveltyDetector": [NoveltyDetector(KernelDensity(), 0.2, cv=2)],
    "GridSearchCV": [
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1.0]}, **OPTIONS),
        GridSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, **OPTIONS),
    ],
}

EXPECTED_FAILURES = {
    "GridSearchCV": {
        "check_classifiers_one_label_sample_weights": "the inner model's error names the classes"
    }
}
