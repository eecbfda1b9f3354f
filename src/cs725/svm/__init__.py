"""Support vector machines."""

from cs725.svm._classifiers import SVC, NuSVC
from cs725.svm._clustering import SupportVectorClustering
from cs725.svm._density import SupportVectorDensity
from cs725.svm._linear import LinearSVC, LinearSVR
from cs725.svm._margin_classifier import MarginClassifier
from cs725.svm._one_class import SVDD, OneClassSVM
from cs725.svm._ordinal import OrdinalSVM
from cs725.svm._regressors import SVR, NuSVR
from cs725.svm._separation import is_separable

__all__ = [
    "SVC",
    "SVDD",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "MarginClassifier",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "OrdinalSVM",
    "SupportVectorClustering",
    "SupportVectorDensity",
    "is_separable",
]
