"""Base of the models that predict ``X @ coef_.T + intercept_``."""

from typing import Any

import numpy as np

from cs725._base.arrays import is_float32
from cs725._base.supervised import Regressor
from cs725._base.types import Array, Checked, Data


class LinearRegressor(Regressor):
    """A subclass's ``fit`` sets ``coef_`` and ``intercept_``."""

    coef_: Array
    intercept_: Any

    def _traits(self) -> dict[str, Any]:
        return super()._traits() | {"sparse": True}

    def _check_query(self, X: Data) -> Checked:
        layout = "csc" if getattr(X, "format", None) == "csc" else "csr"
        return self._check_new_matrix(X, sparse=layout, order="any")

    def _evaluate(self, checked: Checked, X: Data) -> Array:
        """The predictions for `checked`, in float32 if the user's `X` and the model both are."""
        coef = np.asarray(self.coef_)
        values = checked @ coef.T + self.intercept_
        return values.astype(np.float32) if coef.dtype == np.float32 and is_float32(X) else values

    def predict(self, X: Data) -> Array:
        """Return the prediction for each row of `X`."""
        return self._evaluate(self._check_query(X), X)
