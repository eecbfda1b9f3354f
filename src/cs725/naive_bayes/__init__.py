"""Classifiers that take the features to be independent within each class."""

from cs725.naive_bayes._bernoulli import BernoulliNB
from cs725.naive_bayes._categorical import CategoricalNB
from cs725.naive_bayes._gaussian import GaussianNB
from cs725.naive_bayes._multinomial import MultinomialNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MultinomialNB"]
