"""Linear models for regression and classification."""

from cs725.linear_model._bayesian_linear import BayesianLinearRegression
from cs725.linear_model._bayesian_logistic import BayesianLogisticRegression
from cs725.linear_model._bayesian_ridge import BayesianRidge
from cs725.linear_model._elastic_net import ElasticNet, Lasso
from cs725.linear_model._hierarchical import HierarchicalRegression
from cs725.linear_model._huber import HuberRegressor
from cs725.linear_model._lasso_cv import LassoCV
from cs725.linear_model._linear_regression import LinearRegression
from cs725.linear_model._logistic import LogisticRegression
from cs725.linear_model._paths import enet_path, lasso_path
from cs725.linear_model._ridge import Ridge
from cs725.linear_model._ridge_cv import RidgeCV

__all__ = [
    "BayesianLinearRegression",
    "BayesianLogisticRegression",
    "BayesianRidge",
    "ElasticNet",
    "HierarchicalRegression",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "Ridge",
    "RidgeCV",
    "enet_path",
    "lasso_path",
]
