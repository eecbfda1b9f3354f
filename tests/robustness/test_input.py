"""Bad data, given to ``fit`` and to a fitted model."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from tests.robustness.catalogue import SMALL, answers, cases, fit, public_estimators
from tests.robustness.outcomes import Trial, every_case, every_kind_of_input, fingerprint

HUGE = 2.0**997  # 1.3e300. A power of two scales without rounding.


def changed(X, change):
    """X with `change` applied to a copy of its numbers, or None if it has none."""
    X = copy.deepcopy(X)
    if isinstance(X, np.ndarray):
        return change(X.astype(float))
    if scipy.sparse.issparse(X):
        X.data = change(X.data)
    elif isinstance(X, pd.DataFrame):
        X["a"] = change(X["a"].to_numpy(copy=True))
    elif isinstance(X[0], np.ndarray):
        X = [change(sequence) for sequence in X]
    elif isinstance(X[0][0], dict):
        for sequence in X:
            for item, size in zip(sequence, change(np.array([item["size"] for item in sequence]))):
                item["size"] = float(size)
    else:
        return None
    return X


def one_entry(value):
    def change(values):
        values.flat[1] = value
        return values

    return change


def first(arguments, n):
    """The first n rows, or sequences."""
    kept = {name: value[:n] for name, value in arguments.items()}
    return kept | ({"lengths": [n]} if "lengths" in arguments else {})


def test_every_public_estimator_has_a_case():
    covered = {type(case.prototype) for case in cases()}
    assert [name for name, cls in public_estimators().items() if cls not in covered] == []


@every_case
def test_good_data_is_answered(case):
    with Trial(case) as trial:
        assert (
            trial.fit("good data", case.model(), case.data(SMALL)).keys()
            == answers(case.fitted(), case.data(SMALL)["X"]).keys()
        )


@every_case
def test_extreme_values_in_X(case):
    good, model = case.data(SMALL), case.fitted()
    changes = {f"one {value}": one_entry(value) for value in (np.nan, np.inf, -np.inf, HUGE, -HUGE)}
    changes |= {
        "all NaN": lambda X: X * np.nan,
        "all huge": lambda X: X * HUGE,
        "huge squares": lambda X: X * 2.0**510,
        "all tiny": lambda X: X / HUGE,
        "all zero": lambda X: X * 0,
    }
    with Trial(case) as trial:
        for what, change in changes.items():
            if (X := changed(good["X"], change)) is not None:
                trial.fit(f"fit to {what}", case.brief(), good | {"X": X}, "inf" in what)
                trial.ask(what, model, X, "inf" in what)


@every_case
def test_what_does_not_depend_on_the_unit_survives_extreme_units(case):
    good = case.data(SMALL)
    if changed(good["X"], np.abs) is None or not hasattr(case.prototype, "predict"):
        return

    def predictions(scale):
        X = changed(good["X"], lambda X: X * scale)
        return Trial(case).fit("", case.brief(30), good | {"X": X}).get("predict")

    def agree(a, b):
        a, b = np.hstack(a), np.hstack(b)
        return np.mean(np.isclose(a, b, 1e-3, 1e-3) if a.dtype.kind == "f" else a == b) > 0.9

    usual = predictions(1)
    with Trial(case) as trial:
        for sign in (1, -1):
            moderate = predictions(2.0 ** (sign * 12))
            if moderate is not None and np.array_equal(np.hstack(moderate), np.hstack(usual)):
                for power in (sign * 520, sign * 997):
                    extreme = predictions(2.0**power)
                    if extreme is not None and not agree(extreme, usual):
                        trial.faults.append(f"other predictions in units of 2**{power}")


@every_case
def test_extreme_targets_and_weights(case):
    good = case.data(SMALL)
    n = np.shape(good["X"])[0] if hasattr(good["X"], "shape") else len(good["X"])
    columns = {name: np.ones(n) for name in case.fit_parameters() if name.endswith("_weight")}
    if isinstance(good.get("y"), np.ndarray):
        columns["y"] = good["y"]
    with Trial(case) as trial:
        for name, values in columns.items():
            for value in (np.nan, np.inf, HUGE, -HUGE):
                bad = good | {name: changed(values, one_entry(value))}
                hopeless = not np.isfinite(value) or (value < 0 and name != "y")
                trial.fit(f"{value} in {name}", case.brief(), bad, hopeless)
            for scale in (HUGE, 1 / HUGE, 0):
                trial.fit(f"{name} times {scale}", case.brief(), good | {name: values * scale})
            for what, bad in {"short": values[:-1], "3-D": values[:, None, None]}.items():
                trial.fit(f"{what} {name}", case.brief(), good | {name: bad}, must_refuse=True)


@every_kind_of_input
def test_empty_ragged_and_mismatched_input(case):
    good, model = case.data(SMALL), case.fitted()
    X = good["X"]
    hopeless = {"None": None, "a number": 3.0, "an object": object()}
    doubtful = {"a string": "text", "a dict": {"a": 1}, "an empty list": [], "no columns": [[], []]}
    if hasattr(X, "shape"):
        rows = (X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)).tolist()
        hopeless["ragged rows"] = [rows[0] * 2, *rows[1:]]
        hopeless["3-D"] = np.ones((SMALL, X.shape[1], 2))
        doubtful["complex"] = np.ones(X.shape) * 1j
        doubtful["words"] = np.full(X.shape, "word")
    else:
        doubtful["an empty sequence"] = [X[0][:0], *X[1:]]
        doubtful["a short sequence"] = [X[0][:-1], *X[1:]]
        doubtful["None for a sequence"] = [None, *X[1:]]
        doubtful["None for an item"] = [[None, *X[0][1:]], *X[1:]]
        doubtful["a ragged item"] = [[[1.0], *X[0][1:]], *X[1:]]
    with Trial(case) as trial:
        for what, bad in (hopeless | doubtful).items():
            trial.fit(f"fit to {what}", case.brief(), good | {"X": bad}, what in hopeless)
            if bad is not None:  # which asks a neighbours model about its own rows
                trial.ask(what, model, bad, what in hopeless)
        for n in (0, 1, 2):
            trial.fit(f"fit to {n} rows", case.brief(), first(good, n))
            answered = trial.ask(f"{n} rows", model, X[:n])
            assert n == 0 or answered.keys() == answers(model, X).keys()
        for name in good.keys() - {"X"}:
            trial.fit(f"short {name}", case.brief(), good | {name: good[name][:-1]}, True)
            trial.fit(
                f"ragged {name}", case.brief(), good | {name: [[0, 1, 2], *good[name][1:]]}, True
            )
        if hasattr(X, "shape"):
            trial.ask("another width", model, np.ones((3, X.shape[1] + 1)), must_refuse=True)


def corruptions(X):
    def damaged(layout, name, change):
        bad = X.asformat(layout, copy=True)
        setattr(bad, name, change(getattr(bad, name).copy()))
        return bad

    for layout in ("csr", "csc"):
        for name in ("indices", "indptr"):
            for value in (-1, 2**31 - 1):
                yield f"{value} in {layout} {name}", damaged(layout, name, one_entry(value))
        for name in ("indices", "indptr", "data"):
            yield f"short {layout} {name}", damaged(layout, name, lambda values: values[:-2])
    yield "a coo row out of range", damaged("coo", "row", one_entry(10**6))
    yield "a bsr index out of range", damaged("bsr", "indices", one_entry(10**6))
    lists = X.tolil()
    lists.rows[0][-1] = 10**6
    yield "a lil index out of range", lists
    lists = X.tolil()
    lists.data[0] = lists.data[0] * 1000
    yield "long lil data", lists
    yield "short dia offsets", damaged("dia", "offsets", lambda values: values[:1])


@every_kind_of_input
def test_corrupt_sparse_indices(case):
    good, model = case.data(SMALL), case.fitted()
    with Trial(case) as trial:
        # A model that was fitted to other data only has to show that it reads no index unchecked.
        for what, X in CORRUPT if scipy.sparse.issparse(good["X"]) else CORRUPT[1::8]:
            trial.fit(f"fit to {what}", case.brief(), good | {"X": X}, must_refuse=True)
            trial.ask(what, model, X, must_refuse=True)
            if "lengths" in good or isinstance(good["X"], list):
                trial.ask(f"a sequence with {what}", model, [X, X], must_refuse=True)


CORRUPT = list(corruptions(scipy.sparse.csr_array(np.ones((SMALL, 4)))))


@every_kind_of_input
def test_a_failed_refit_changes_nothing(case):
    good, model = case.data(SMALL), case.fitted()
    before = fingerprint([model, answers(model, good["X"])])
    other = case.data(2 * SMALL)
    late = {name: value[:-1] for name, value in other.items() if name != "X"}
    for bad in (late, {"X": changed(other["X"], one_entry(np.inf))}):
        if bad:
            with pytest.raises((ValueError, TypeError)):
                fit(model, other | bad)
            assert fingerprint([model, answers(model, good["X"])]) == before
