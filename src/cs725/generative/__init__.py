"""Classifiers and a regressor that predict by Bayes' rule from a density of your choice."""

from cs725.generative._classifier import BayesClassifier
from cs725.generative._parzen import ParzenClassifier
from cs725.generative._regressor import GenerativeRegressor

__all__ = ["BayesClassifier", "GenerativeRegressor", "ParzenClassifier"]
