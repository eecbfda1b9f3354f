"""Models that predict a whole structure, such as the labels of a sequence."""

from cs725.structured._crf import CRF
from cs725.structured._problem import StructuredProblem
from cs725.structured._problem_chain import Chain
from cs725.structured._problem_classes import Multiclass, Taxonomy
from cs725.structured._svm import StructuredSVM
from cs725.structured._window import WindowFeatures

__all__ = [
    "CRF",
    "Chain",
    "Multiclass",
    "StructuredProblem",
    "StructuredSVM",
    "Taxonomy",
    "WindowFeatures",
]
