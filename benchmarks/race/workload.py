"""What a workload and a contender are."""

import importlib
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Contender:
    path: str  # the dotted name of a class
    arguments: dict = field(default_factory=dict)
    loosest_tol: float | None = None  # if set, tol starts here and tightens until the answer passes
    inexact: str = ""  # why it solves another problem, if it does

    def load(self):
        module, name = self.path.rsplit(".", 1)
        return getattr(importlib.import_module(module), name)

    def attempts(self):
        """The extra arguments to try, in order."""
        if self.loosest_tol is None:
            return [{}]
        return [{"tol": float(f"{self.loosest_tol / 10**step:.0e}")} for step in range(4)]

    def variant(self, loosest_tol=None, **arguments):
        return replace(self, arguments=self.arguments | arguments, loosest_tol=loosest_tol)


def adapted(name, loosest_tol=None, inexact="", **arguments):
    """A contender from peers.py."""
    return Contender(f"{__package__}.peers.{name}", arguments, loosest_tol, inexact)


def drop_ins(path, arguments, intel=False):
    """The reference, then cs725 and perhaps Intel's extension, all with the same arguments."""
    reference, rest = path.split(".", 1)
    packages = [reference, "cs725", *["sklearnex"] * intel]
    return {package: Contender(f"{package}.{rest}", arguments) for package in packages}


class Workload:
    """A job to time, and the check of its answer. It is pickled for each contender's process."""

    inputs: tuple  # arrays or lists, each of which is thinned for the warm-up
    contenders: dict[str, Contender]  # the reference comes first
    tolerance: float | tuple[float, ...]

    def prepare(self, make, *inputs):
        """Do what is not timed, and return the call that is. `make()` gives a new model."""
        return lambda: make().fit(*inputs)

    def score(self, answer):
        """Numbers that say how good the timed call's result is, from public attributes alone."""
        raise NotImplementedError

    def shortfall(self, score, reference):
        """How much worse a score is than the reference's. By default, scores are losses."""
        return (score - reference) / np.abs(reference)


class SameNumbers(Workload):
    """The scores must equal the reference's, relative to their mean size."""

    def shortfall(self, score, reference):
        if score.shape != reference.shape:
            return np.inf
        return np.abs(score - reference).max() / np.abs(reference).mean()


class SameLabels(Workload):
    """Only a small share of the labels may differ from the reference's."""

    tolerance = 1e-3

    def score(self, answer):
        return np.ravel(answer)

    def shortfall(self, score, reference):
        return np.mean(score != reference) if score.shape == reference.shape else np.inf


class Prediction(SameLabels):
    """Times `predict` of the models that another workload fits."""

    def __init__(self, fitting, queries):
        self.inputs, self.contenders = (*fitting.inputs, queries), fitting.contenders

    def prepare(self, make, X, y, queries):
        model = make().fit(X, y)
        return lambda: model.predict(queries)
