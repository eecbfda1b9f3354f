import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesClassifier

from cs725.decomposition import PCA
from cs725.distributed import predict
from cs725.distributions import Categorical, Independent
from cs725.exceptions import NotFittedError
from cs725.generative import BayesClassifier
from cs725.hmm import GaussianHMM, MarkovChain
from cs725.linear_model import Ridge
from cs725.naive_bayes import MultinomialNB
from cs725.structured import CRF
from cs725.svm import SVC
from tests.distributed.cases import (
    COUNTS,
    FRAME,
    LABELS,
    MIXED,
    TAGS,
    TOKENS,
    X,
    Y,
    chunked,
    sequences,
)


@pytest.fixture(autouse=True)
def on_threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.mark.parametrize(
    ("model", "data", "method"),
    [
        (SVC(), X, "predict"),
        (SVC(), FRAME, "decision_function"),
        (MultinomialNB(), csr_array(COUNTS), "predict_proba"),
        (PCA(2).set_output(transform="pandas"), FRAME, "transform"),
        (BayesClassifier(Independent(categorical=Categorical(unseen="error"))), MIXED, "predict"),
        (ExtraTreesClassifier(2), X, "predict_proba"),
    ],
)
def test_equals_the_local_method(model, data, method):
    expected = np.asarray(getattr(model.fit(data, LABELS), method)(data))
    lazy = predict(model, chunked(data), method)
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    (assert_allclose if expected.dtype.kind == "f" else assert_array_equal)(
        lazy.compute(), expected
    )


def test_reads_nothing_until_computed_and_keeps_the_model_as_it_was():
    read, model = [], Ridge().fit(X, Y)
    expected = model.predict(X)
    lazy = predict(model, chunked(X).map_blocks(lambda a: read.append(1) or a, meta=X[:0]))
    model.fit(X, -Y)
    assert not read
    assert_allclose(lazy.compute(), expected)


def test_a_bag_gives_a_result_for_each_sequence():
    crf, chain = CRF().fit(TOKENS, TAGS), MarkovChain().fit(TAGS)
    assert predict(crf, chunked(TOKENS)).compute() == crf.predict(TOKENS).tolist()
    scores = predict(chain, chunked(TAGS), "score_samples").compute()
    assert_allclose(scores, chain.score_samples(TAGS))
    hidden = GaussianHMM(2, random_state=0, tol=99).fit(sequences(X))
    paths = predict(hidden, chunked(sequences(X))).compute()
    assert_array_equal(np.concatenate(paths), hidden.predict(sequences(X)))
    with pytest.raises(TypeError, match="bag of sequences"):
        predict(hidden, chunked(X))


def test_mistakes_show_at_once():
    with pytest.raises(NotFittedError):
        predict(Ridge(), chunked(X))
    with pytest.raises(ValueError, match="expecting 4 features"):
        predict(Ridge().fit(X, Y), chunked(X[:, :2]))
    with pytest.raises(ValueError, match="predict_proba"):
        predict(Ridge().fit(X, Y), chunked(X), "predict_proba")
    with pytest.raises(TypeError, match="a result for each row"):
        predict(PCA().fit(X), chunked(X), "score")
