"""Linear models for regression and classification."""

from cs725.linear_model._bayesian_logistic import BayesianLogisticRegression
from cs725.linear_model._logistic import LogisticRegression

__all__ = ["BayesianLogisticRegression", "LogisticRegression"]
