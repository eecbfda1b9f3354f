"""scikit-learn's checks, on every public estimator.

A family may add tests/contracts/<family>.py, with:

- INSTANCES: class name -> the instances to check, where ``cls()`` is not enough;
- EXPECTED_FAILURES: class name -> {check name: why it must fail};
- NOT_TABULAR: class name -> why the checks, which pass tables of numbers, do not apply.
"""

import inspect

import pytest
from sklearn.utils import estimator_checks

from cs725._base.estimator import Estimator
from cs725._base.transformer import Transformer
from tests.support import contract, public_objects

pytestmark = pytest.mark.filterwarnings("ignore")

# check_estimator leaves these out, or picks them by scikit-learn's own base classes.
TRANSFORMER_CHECKS = [
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_global_output_transform_pandas",
    "check_set_output_transform_polars",
]


def cases():
    for module, name, cls in public_objects():
        family = contract(module)
        is_estimator = inspect.isclass(cls) and issubclass(cls, Estimator)
        if is_estimator and name not in family.get("NOT_TABULAR", {}):
            expected = family.get("EXPECTED_FAILURES", {}).get(name, {})
            for i, model in enumerate(family.get("INSTANCES", {}).get(name) or [cls()]):
                yield pytest.param(model, expected, id=f"{module}.{name}-{i}")


@pytest.mark.parametrize(("model", "expected"), list(cases()))
def test_check_estimator(model, expected):
    results = estimator_checks.check_estimator(model, expected_failed_checks=expected, on_fail=None)
    failed = {r["check_name"]: repr(r["exception"]) for r in results if r["status"] == "failed"}
    assert not failed, "\n".join(f"{name}: {error}" for name, error in failed.items())
    assert any(r["status"] == "passed" for r in results)

    extra = ["check_dataframe_column_names_consistency"]
    for check in extra + TRANSFORMER_CHECKS * isinstance(model, Transformer):
        if check not in expected:
            getattr(estimator_checks, check)(type(model).__name__, model)
