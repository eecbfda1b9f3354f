"""The linear-chain conditional random field."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress, pairwise
from time import perf_counter
from typing import Any, Self

import numpy as np

from cs725._base.chunks import Chunks, needs_all_rows, takes_chunks
from cs725._base.config import thread_count
from cs725._base.convergence import warn_unless_converged
from cs725._base.estimator import Estimator
from cs725._base.machine import require_memory
from cs725._base.progress import monitored
from cs725._base.scalars import check_bool, check_int, check_seed
from cs725._base.targets import check_weights
from cs725._base.types import Array, Data, Floats, Indices
from cs725._core.chain.paths import best_paths
from cs725._core.field.decoding import Decoder, Tagger
from cs725._core.runtime import Monitor
from cs725.structured._constraints import constraint_scores
from cs725.structured._crf_chunks import ChunkedProblem, survey
from cs725.structured._crf_features import (
    Table,
    as_corpus,
    carry_weights,
    choose_features,
    seen_features,
    without_zeros,
)
from cs725.structured._crf_log import TrainingLog, development_scores
from cs725.structured._crf_settings import check_settings
from cs725.structured._crf_training import Problem, train
from cs725.structured._sequences import (
    Layout,
    code_labels,
    learn_features,
    learn_labels,
    name_labels,
    weighted_sequences,
)


class CRF(Estimator):
    """A linear-chain conditional random field, which labels each token of a sequence.

    Labels ``y`` for tokens ``x`` have a probability in proportion to
    ``exp(sum_t sum_a x[t][a] state[a, y[t]] + sum_t transition[y[t - 1], y[t]])``.
    The default trainer minimises ``-sum_i s_i log p(y_i | x_i) + c1 |w|_1 + c2 |w|^2``,
    where ``s`` is ``sample_weight`` and ``w`` holds the state and transition weights.

    A sequence is a list of tokens, each a dict of features or a list of their names, or else a
    dense or sparse array with a row for each token. For every parameter up to `gamma`, None
    stands for the default given below, and a parameter of another algorithm must be None.

    Parameters
    ----------
    algorithm : {"lbfgs", "l2sgd", "ap", "pa", "arow"}, default "lbfgs"
        L-BFGS (OWL-QN if ``c1 > 0``), stochastic gradient descent, the averaged perceptron,
        passive-aggressive updates, or adaptive regularisation of weights. The last three learn
        from mistakes, so their probabilities are not calibrated.
    min_freq : float, optional
        Drop the features whose values, summed over the training data, are less than this.
    all_possible_states : bool, default False
        Give each attribute a weight for every label, not only for those seen with it.
    all_possible_transitions : bool, default False
        Give a weight to every pair of labels. Otherwise an unseen pair scores 0.
    c1 : float, default 0
        The L1 penalty (lbfgs).
    c2 : float, default 1
        The L2 penalty (lbfgs, l2sgd).
    max_iterations : int, optional
        By default unlimited for lbfgs, 1000 epochs for l2sgd and 100 for the others.
    num_memories : int, default 6
        The steps from which lbfgs estimates the curvature.
    epsilon : float, default 1e-5 for lbfgs and 0 for ap, pa and arow
        lbfgs stops when ``|gradient| <= epsilon max(|w|, 1)``, and the others when the mean loss
        of an epoch is under it.
    period : int, default 10
        The iterations over which `delta` is measured (lbfgs, l2sgd). 0 turns that test off.
    delta : float, default 1e-5 for lbfgs and 1e-6 for l2sgd
        Stop when the objective has fallen by less than this share in `period` iterations.
    linesearch : {"MoreThuente", "Backtracking", "StrongBacktracking"}, default "MoreThuente"
        The line search of lbfgs. With ``c1 > 0`` it is always OWL-QN's own.
    max_linesearch : int, default 20
        The most trials in one line search.
    calibration_eta : float, default 0.1
        The first learning rate that l2sgd tries.
    calibration_rate : float, default 2
        The factor between the rates that it tries.
    calibration_samples : int, default 1000
        The sequences on which it tries them.
    calibration_candidates : int, default 10
        The useful rates to find in each direction.
    calibration_max_trials : int, default 20
        The most rates to try.
    pa_type : {0, 1, 2}, default 1
        Passive-aggressive with no slack, linear slack or squared slack.
    c : float, default 1
        The price of that slack.
    error_sensitive : bool, default True
        Make pa's margin the square root of the number of wrong labels, instead of 1.
    averaging : bool, default True
        Make pa return the mean of its weights over time.
    variance : float, default 1
        The initial variance of each weight (arow).
    gamma : float, default 1
        The resistance of arow's weights to change.
    verbose : bool, default False
        Show progress.
    model_filename : None
        Only None is accepted. Pickle the model to store it.
    keep_tempfiles : bool, default False
        No effect, since no file is written.
    trainer_cls : None
        Only None is accepted.
    allowed_transitions : "bio" or collection of pairs, optional
        The ``(previous, next)`` labels that may be neighbours. Pairs ``(None, label)``, if there
        are any, list the labels that may start a sequence, and ``(label, None)`` those that may
        end it. "bio" lets ``I-X`` follow only ``B-X`` or ``I-X``. Every prediction and
        probability is conditioned on this, and training is not, so it can be set after `fit`.
    warm_start : bool, default False
        Start from the last fit's weights, matched by the names of attributes and labels.
    random_state : int or RandomState, optional
        Seeds the order in which the trainers other than lbfgs visit the sequences.
    n_jobs : int, optional
        Threads for lbfgs and for prediction. The results do not depend on it.

    Attributes
    ----------
    classes_ : list
        The labels, in order of appearance.
    n_features_in_ : int
        The columns of each sequence, if they were arrays.
    convergence_ : Convergence
        For lbfgs and l2sgd, `residual` is ``|gradient| / max(|w|, 1)``, and `gap` exists if
        ``c2 > 0``. For the others, `objective` is the last epoch's loss and `residual` its mean.
    training_log_ : object
        Its ``iterations`` is a list of dicts, and ``last_iteration`` the last. Each has ``num``,
        ``loss``, ``feature_norm``, ``active_features`` and ``time``. A development set adds
        ``item_accuracy_float``, ``instance_accuracy_float``, ``avg_precision``, ``avg_recall``,
        ``avg_f1`` and, by label, ``scores``.

    Examples
    --------
    >>> from cs725.structured import CRF
    >>> X = [[{"word": word} for word in text.split()] for text in ["we fish", "the fish swim"]]
    >>> model = CRF(c2=0.1).fit(X, [["noun", "verb"], ["article", "noun", "verb"]])
    >>> model.predict_single([{"word": "the"}, {"word": "cats"}, {"word": "fish"}])
    ['article', 'noun', 'verb']
    """

    _table: Table
    _layout: Layout
    _views: dict[str, Any]

    def __init__(
        self,
        algorithm: str | None = None,
        min_freq: float | None = None,
        all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None,
        c1: float | None = None,
        c2: float | None = None,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        linesearch: str | None = None,
        max_linesearch: int | None = None,
        calibration_eta: float | None = None,
        calibration_rate: float | None = None,
        calibration_samples: int | None = None,
        calibration_candidates: int | None = None,
        calibration_max_trials: int | None = None,
        pa_type: int | None = None,
        c: float | None = None,
        error_sensitive: bool | None = None,
        averaging: bool | None = None,
        variance: float | None = None,
        gamma: float | None = None,
        verbose: bool = False,
        model_filename: None = None,
        keep_tempfiles: bool = False,
        trainer_cls: None = None,
        *,
        allowed_transitions: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.min_freq = min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.c1 = c1
        self.c2 = c2
        self.max_iterations = max_iterations
        self.num_memories = num_memories
        self.epsilon = epsilon
        self.period = period
        self.delta = delta
        self.linesearch = linesearch
        self.max_linesearch = max_linesearch
        self.calibration_eta = calibration_eta
        self.calibration_rate = calibration_rate
        self.calibration_samples = calibration_samples
        self.calibration_candidates = calibration_candidates
        self.calibration_max_trials = calibration_max_trials
        self.pa_type = pa_type
        self.c = c
        self.error_sensitive = error_sensitive
        self.averaging = averaging
        self.variance = variance
        self.gamma = gamma
        self.verbose = verbose
        self.model_filename = model_filename
        self.keep_tempfiles = keep_tempfiles
        self.trainer_cls = trainer_cls
        self.allowed_transitions = allowed_transitions
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _traits(self) -> dict[str, Any]:
        return {"required": True, "two_d_array": False}

    def __sklearn_is_fitted__(self) -> bool:
        return "_views" in vars(self)

    @takes_chunks
    def fit(
        self, X: Data, y: Data, X_dev: Data = None, y_dev: Data = None, sample_weight: Data = None
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : list of sequences
        y : list of lists
            A string or an integer for each token.
        X_dev, y_dev : optional
            A development set, whose scores after each iteration go to ``training_log_``.
        sample_weight : array of shape (n_sequences,), optional

        Returns
        -------
        self
        """
        settings, n_threads = check_settings(self), thread_count(self.n_jobs)
        check_seed(self.random_state)
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev, or neither.")
        if isinstance(X, Chunks):
            if settings.algorithm != "lbfgs":
                raise needs_all_rows(f"algorithm={settings.algorithm!r}", "Use 'lbfgs'.")
            found = survey(X)
            layout, classes, seen = found.layout, found.classes, found.seen
        else:
            X, y, weights = weighted_sequences(X, y, sample_weight)
            layout, data = learn_features(X)
            classes, codes = learn_labels(y, data.offsets)
            corpus = as_corpus(data)
            seen = seen_features(corpus, data.offsets, codes, weights)
            del data  # so that a trainer can free the rows
        table = choose_features(
            seen,
            min_freq=settings.min_freq,
            all_states=settings.all_possible_states,
            all_moves=settings.all_possible_transitions,
        )
        constraint_scores(self.allowed_transitions, classes)
        if check_bool(self.warm_start, "warm_start") and self.__sklearn_is_fitted__():
            table = self._continued(table, layout, classes)
        self.classes_, self._layout, self._table = classes, layout, table
        with monitored(self.verbose, "CRF", "loss", settings.max_iterations or None) as monitor:
            report = self._start_log(X_dev, y_dev, monitor)
            problem = (
                ChunkedProblem(X, found, table, self.n_jobs, report)
                if isinstance(X, Chunks)
                else Problem(corpus, table, codes, weights, n_threads, monitor, report)
            )
            learned, self.convergence_, remedy = train(problem, settings, self.random_state)
        self._table, self._layout = without_zeros(replace(table, weights=learned), layout)
        self._views = {}
        self._forget("n_features_in_")
        if layout.vocabulary is None:
            self.n_features_in_ = layout.n_features
        warn_unless_converged(self.convergence_, self, remedy)
        return self

    def _continued(self, table: Table, layout: Layout, classes: list[Any]) -> Table:
        old, new = self._layout.vocabulary, layout.vocabulary
        if old is not None and new is not None:
            attribute_of = old.numbers_in(new)
        elif old is new and layout.n_features == self._layout.n_features:
            attribute_of = np.arange(layout.n_features)
        else:
            raise ValueError("warm_start needs features of the same form and width as before.")
        label_of = code_labels([self.classes_], np.array([0, len(self.classes_)]), classes)
        return carry_weights(self._table, table, attribute_of, label_of)

    def _start_log(self, X_dev: Data, y_dev: Data, monitor: Monitor) -> Callable[..., None]:
        """Set ``training_log_``, and return the function that adds an iteration to it."""
        log = self.training_log_ = TrainingLog(len(self._table.weights))
        if X_dev is not None:
            data = self._layout.read(X_dev, "X_dev")
            corpus = as_corpus(data)
            truth = code_labels(y_dev, data.offsets, self.classes_, "y_dev")
            if not len(truth):
                raise ValueError("X_dev has no tokens.")
        start = perf_counter()

        def report(weights: Floats, loss: float, **details: float) -> None:
            entry = {"num": len(log.iterations) + 1, "loss": loss, "scores": {}, **details}
            if "feature_norm" not in details:
                entry["feature_norm"] = float(np.sqrt(np.einsum("i,i", weights, weights)))
            entry["active_features"] = int(np.count_nonzero(weights != 0))
            if X_dev is not None:
                tagger = self._build_tagger(replace(self._table, weights=weights))
                paths = Decoder(tagger, corpus, thread_count(self.n_jobs)).paths()
                entry |= development_scores(truth, paths, data.offsets, self.classes_)
            elapsed = perf_counter() - start
            entry["time"], log.training_seconds = elapsed - log.training_seconds, elapsed
            log.iterations.append(entry)
            monitor.report(len(log.iterations), loss)

        return report

    def _build_tagger(self, table: Table) -> Tagger:
        allowed = constraint_scores(self.allowed_transitions, self.classes_)
        start, moves, end = allowed[-1, :-1], allowed[:-1, :-1], allowed[:-1, -1].copy()
        return Tagger(table.compiled(), table.weights, start, table.transition() + moves, end)

    def _tagger(self) -> Tagger:
        self._require_fitted()
        if len(self.classes_) != self._table.n_labels:
            raise ValueError(f"classes_ must keep its {self._table.n_labels} labels.")
        allowed = self.allowed_transitions
        if allowed is None or isinstance(allowed, str):
            return self._view(f"tagger {allowed!r}", self._build_tagger)
        return self._build_tagger(self._table)  # a collection can change between calls

    def _read(self, X: Data) -> tuple[Decoder, Indices]:
        tagger = self._tagger()
        data = self._layout.read(X)
        return Decoder(tagger, as_corpus(data), thread_count(self.n_jobs)), data.offsets

    def _labels(self, X: Data) -> list[list[Any]]:
        decoder, offsets = self._read(X)
        return name_labels(decoder.paths(), offsets, self.classes_)

    def _marginals(self, X: Data) -> list[list[dict[Any, float]]]:
        decoder, offsets = self._read(X)
        require_memory(
            70.0 * offsets[-1] * len(self.classes_), "The marginals", "Pass fewer sequences."
        )
        table = decoder.marginals()
        return [
            [dict(zip(self.classes_, row)) for row in table[start:stop].tolist()]
            for start, stop in pairwise(offsets.tolist())
        ]

    def predict(self, X: Data) -> Array:
        """Return the most probable labels of each sequence.

        The result is an object array of lists, or of shape (n_sequences, n_tokens) if the
        sequences are equally long.
        """
        return np.array(self._labels(X), dtype=object)

    def predict_single(self, xseq: Data) -> list[Any]:
        """Return the most probable labels of one sequence."""
        return self._labels([xseq])[0]

    def predict_marginals(self, X: Data) -> Array:
        """Return for each token a dict from label to probability, arranged as by `predict`."""
        return np.array(self._marginals(X), dtype=object)

    def predict_marginals_single(self, xseq: Data) -> list[dict[Any, float]]:
        """Return for each token of one sequence a dict from label to probability."""
        return self._marginals([xseq])[0]

    def n_best(self, x: Data, k: int) -> list[tuple[list[Any], float]]:
        """Return the `k` most probable labellings of one sequence, as (labels, probability).

        The first is that of `predict_single`. There are fewer if fewer are possible.
        """
        k = check_int(k, "k", at_least=1)
        decoder, offsets = self._read([x])
        n, n_labels = int(offsets[1]), len(self.classes_)
        if n == 0:
            return [([], 1.0)]
        k = min(k, n_labels ** min(n, 64))
        require_memory(k * (40.0 * n + 500), f"The {k} best paths", "Lower k.")
        best = decoder.paths()
        scores, paths = best_paths(self._tagger().chain, decoder.scores(), k)
        chances = np.exp(decoder.log_likelihoods(best)[0] + scores - scores[0]).tolist()
        # The two searches may break a tie differently.
        paths = np.vstack([best, paths[(paths != best).any(axis=1)]])[:k]
        return list(zip(np.array(self.classes_, dtype=object)[paths].tolist(), chances))

    def log_likelihood(self, X: Data, y: Data) -> Floats:
        """Return ``log p(y_i | x_i)`` for each sequence.

        It is -inf for a label that training never saw and for a transition that is not allowed.
        """
        decoder, offsets = self._read(X)
        return decoder.log_likelihoods(code_labels(y, offsets, self.classes_))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return the share of tokens labelled rightly, each with the weight of its sequence."""
        decoder, offsets = self._read(X)
        right = decoder.paths() == code_labels(y, offsets, self.classes_)
        weights = np.repeat(check_weights(sample_weight, len(offsets) - 1), np.diff(offsets))
        if not weights.any():
            raise ValueError("There is no token to score.")
        return float(np.average(right, weights=weights))

    def _view(self, name: str, build: Callable[[Table], Any]) -> Any:
        """What is derived from the weights is built once, since users ask for it in loops."""
        self._require_fitted()
        if name not in self._views:
            self._views[name] = build(self._table)
        return self._views[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_views": {}} if "_views" in vars(self) else {})

    @property
    def state_features_(self) -> dict[tuple[str, Any], float]:
        """The non-zero weights, by (attribute, label). Columns of arrays are named x0, x1..."""

        def build(table: Table) -> dict[tuple[str, Any], float]:
            names = np.array(self._layout.names(), dtype=object)[table.attributes()]
            labels = np.array(self.classes_, dtype=object)[table.labels]
            return dict(zip(zip(names, labels), table.weights.tolist()))

        return self._view("states", build)

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """The non-zero weights, by (previous label, label)."""

        def build(table: Table) -> dict[tuple[Any, Any], float]:
            pairs = np.array(self.classes_, dtype=object)[[*np.divmod(table.moves, table.n_labels)]]
            return dict(zip(zip(*pairs), table.weights[len(table.labels) :].tolist()))

        return self._view("moves", build)

    @property
    def attributes_(self) -> list[str]:
        """The names of the attributes that have a non-zero weight."""
        return self._view(
            "attributes", lambda table: list(compress(self._layout.names(), np.diff(table.starts)))
        )

    @property
    def num_attributes_(self) -> int:
        """The length of ``attributes_``."""
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The bytes that the weights, their indices and the attributes' names take."""

        def build(table: Table) -> int:
            arrays = table.starts, table.labels, table.moves, table.weights
            return sum(array.nbytes for array in arrays) + len("".join(self.attributes_).encode())

        return self._view("size", build)
