"""Transformers that prepare features for a model."""

from cs725.preprocessing._basis import BasisExpansion
from cs725.preprocessing._scaler import StandardScaler
from cs725.preprocessing._table import TableEncoder

__all__ = ["BasisExpansion", "StandardScaler", "TableEncoder"]
