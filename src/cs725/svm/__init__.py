"""Support vector machines."""

from cs725.svm._classifiers import SVC, NuSVC
from cs725.svm._linear import LinearSVC, LinearSVR
from cs725.svm._one_class import SVDD, OneClassSVM
from cs725.svm._ordinal import OrdinalSVM
from cs725.svm._regressors import SVR, NuSVR

__all__ = [
    "SVC",
    "SVDD",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "OrdinalSVM",
]
