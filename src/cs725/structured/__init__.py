"""Models that predict a whole structure, such as the labels of a sequence."""

from cs725.structured._crf import CRF
from cs725.structured._window import WindowFeatures

__all__ = ["CRF", "WindowFeatures"]
