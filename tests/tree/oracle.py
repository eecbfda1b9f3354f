"""Splits by enumeration, sharing no code with the engine."""

from itertools import combinations

import numpy as np
from scipy.special import xlogy

from cs725.tree import DecisionTreeClassifier, DecisionTreeRegressor

CLASSIFYING = ["gini", "entropy"]
CRITERIA = [*CLASSIFYING, "squared_error", "absolute_error", "poisson"]


def make(criterion, **parameters):
    cls = DecisionTreeClassifier if criterion in CLASSIFYING else DecisionTreeRegressor
    return cls(criterion=criterion, **{"random_state": 0} | parameters)


def table(rng, n, missing=0.0):
    """Columns of few values, of many, of rare values, and constant."""
    columns = [rng.integers(4, size=n), rng.normal(size=n).round(1), rng.integers(-2, 4, size=n)]
    X = np.column_stack([*columns, rng.random(n) < 0.1, np.ones(n)])
    return np.where(rng.random(X.shape) < missing, np.nan, X)


def targets(rng, criterion, shape, n_classes=3):
    if criterion in CLASSIFYING:
        return rng.integers(n_classes, size=shape)
    if criterion == "poisson":
        return rng.poisson(2.0, shape) + (rng.random(shape) < 0.5)
    return rng.normal(size=shape).round(1)


def loss(criterion, y, w):
    """Weight times impurity, averaged over outputs. `criterion` is a name or a cost matrix."""
    if isinstance(criterion, np.ndarray):
        return (w @ criterion[y]).min()
    if y.ndim == 2:
        return np.mean([loss(criterion, column, w) for column in y.T])
    if criterion in CLASSIFYING:
        p = np.bincount(y, w) / w.sum()
        return w.sum() * (1 - p @ p if criterion == "gini" else -xlogy(p, p).sum() / np.log(2))
    if criterion == "absolute_error":
        return (np.abs(y[:, None] - y) @ w).min()
    mean = w @ y / w.sum()
    if criterion == "poisson":
        return w @ xlogy(y, y / mean) if mean > 0 else np.inf
    return w @ (y - mean) ** 2


def left_sides(column, categorical):
    missing = np.isnan(column)
    values = np.unique(column[~missing])
    if categorical:
        subsets = (s for k in range(1, len(values) + 1) for s in combinations(values, k))
        sides = [np.isin(column, subset) for subset in subsets]
    else:
        sides = [column <= value for value in values]
    if missing.any() and not categorical:
        sides += [side | missing for side in sides]
    return [side for side in sides if not side.all()]


def least_loss(criterion, X, y, w, categorical=(), min_rows=1, min_weight=0.0):
    """The loss after the best allowed split; infinite if there is none."""
    losses = [
        loss(criterion, y[left], w[left]) + loss(criterion, y[~left], w[~left])
        for j, column in enumerate(X.T)
        for left in left_sides(column, j in categorical)
        if min(left.sum(), (~left).sum()) >= min_rows
        and min(w[left].sum(), w[~left].sum()) >= min_weight
    ]
    return min(losses, default=np.inf)


def assert_every_split_is_best(model, X, y, w=None, dense=None):
    """Also checks each node's counts and impurity, and that no leaf could have been split."""
    tree, criterion = model.tree_, getattr(model, "cost_", model.criterion)
    w = np.ones(len(y)) if w is None else w
    inside = model.decision_path(X).toarray().T.astype(bool) & (w > 0)
    X, depths = X if dense is None else dense, tree.compute_node_depths()
    limits = {
        "categorical": model.categorical_features or (),
        "min_rows": model.min_samples_leaf,
        "min_weight": model.min_weight_fraction_leaf * w.sum(),
    }
    losses = np.array([loss(criterion, y[rows], w[rows]) for rows in inside])
    np.testing.assert_array_equal(tree.n_node_samples, inside.sum(axis=1))
    np.testing.assert_allclose(tree.weighted_n_node_samples, inside @ w)
    np.testing.assert_allclose(tree.impurity * (inside @ w), losses, atol=1e-9)
    for node, rows in enumerate(inside):
        left, right = tree.children_left[node], tree.children_right[node]
        if losses[node] < 1e-9 or depths[node] - 1 == model.max_depth:
            assert left == -1
            continue
        best = least_loss(criterion, X[rows], y[rows], w[rows], **limits)
        found = np.inf if left == -1 else losses[left] + losses[right]
        np.testing.assert_allclose(found, best, atol=1e-9, err_msg=f"node {node}")


def assert_same_tree(a, b, rtol=1e-9):
    for name in ("children_left", "children_right", "feature", "category_codes"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), err_msg=name)
    for name in ("threshold", "value", "impurity", "weighted_n_node_samples"):
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), rtol, rtol, err_msg=name)
