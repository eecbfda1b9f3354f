"""Transformers that prepare features for a model."""

from cs725.preprocessing._basis import BasisExpansion

__all__ = ["BasisExpansion"]
