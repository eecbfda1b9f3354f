from cs725.linear_model import LogisticRegression
from cs725.pipeline import make_pipeline
from cs725.preprocessing import StandardScaler

INSTANCES = {"Pipeline": [make_pipeline(StandardScaler(), LogisticRegression())]}

IN_PLACE = "as in scikit-learn, fit fits the very steps that it was given"
EXPECTED_FAILURES = {"Pipeline": {"check_estimators_overwrite_params": IN_PLACE}}
