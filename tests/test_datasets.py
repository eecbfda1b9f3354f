from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from cs725 import datasets
from cs725.metrics import chunk_scores
from tests.support import assert_same_signature, data_path, run_python

GENERATORS = [getattr(datasets, name) for name in datasets.__all__ if name.startswith("make_")]


def test_the_penguins_are_the_published_table():
    X, y = datasets.load_penguins(as_frame=True)
    table = pd.read_csv(data_path("penguins.csv"), dtype={"year": float})
    pd.testing.assert_frame_equal(pd.concat([y, X], axis=1), table)


def test_both_forms_of_the_penguins_agree():
    frame, series = datasets.load_penguins(as_frame=True)
    X, y = datasets.load_penguins()
    pd.testing.assert_frame_equal(pd.DataFrame(X.tolist(), columns=frame.columns), frame)
    assert y.tolist() == series.tolist()
    assert frame.isna().sum().tolist() == [0, 2, 2, 2, 2, 11, 0]
    assert series.value_counts().to_dict() == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}


def test_the_penguins_need_no_pandas():
    code = """
        import sys
        sys.modules["pandas"] = None
        from cs725.datasets import load_penguins
        from cs725.preprocessing import TableEncoder
        from cs725.tree import DecisionTreeClassifier
        X, y = load_penguins()
        tree = DecisionTreeClassifier(categorical_features="from_dtype")
        print(TableEncoder().fit_transform(X).shape, tree.fit(X, y).score(X, y))
        try:
            load_penguins(as_frame=True)
        except ImportError as error:
            print(error)
    """
    fitted, refusal = run_python(code).splitlines()
    assert fitted == "(344, 10) 1.0"
    assert "needs pandas" in refusal


@pytest.mark.parametrize("n_samples", [1, 51, (3, 20)])
@pytest.mark.parametrize("options", [{}, {"noise": 0.2}, {"noise": 0.2, "shuffle": False}])
def test_the_moons_are_scikit_learns(n_samples, options):
    assert_same_signature(datasets.make_moons, sklearn.datasets.make_moons)
    peer = sklearn.datasets.make_moons(n_samples, random_state=3, **options)
    assert_equal(datasets.make_moons(n_samples, random_state=3, **options), peer)


def test_each_ring_has_its_radius():
    X, y = datasets.make_rings(3001, n_classes=3, noise=0.05, random_state=0)
    assert np.bincount(y).tolist() == [1000, 1000, 1001]
    error = np.hypot(*X.T) - (y + 1)
    assert_allclose([error.mean(), error.std(), *X.mean(axis=0)], [0, 0.05, 0, 0], atol=0.004)


@pytest.mark.parametrize("noise", [0, 2])
def test_ranks_are_equally_likely_and_follow_the_score(noise):
    X, y = datasets.make_ordinal(20_000, n_features=3, n_classes=4, noise=noise, random_state=0)
    assert_allclose(np.bincount(y) / len(y), 0.25, atol=0.01)
    assert np.all(np.diff(y[X.sum(axis=1).argsort()]) >= 0) == (noise == 0)


def test_sequences_follow_their_chain():
    X, y = map(np.array, datasets.make_sequences(900, stay=0.8, noise=0.3, random_state=0))
    moves = np.bincount((3 * y[:, :-1] + y[:, 1:]).ravel()).reshape(3, 3)
    assert_allclose(moves / moves.sum(axis=1, keepdims=True), 0.1 + 0.7 * np.eye(3), atol=0.01)
    assert_allclose(np.bincount(y[:, 0]), 300, atol=45)
    assert np.std(X[:, :, 0] - y) == pytest.approx(0.3, abs=0.01)


def test_sentences_have_whole_chunks_and_noisy_tags():
    X, y = datasets.make_sentences(300, noise=0, random_state=0)
    assert_array_equal(list(map(len, X)), list(map(len, y)))
    scores = chunk_scores(y, y)
    assert scores.n_true == sum(label[0] == "B" for labels in y for label in labels)
    assert set(scores.by_type) == {"NP", "VP", "PP", "ADVP"}
    assert {tokens[0][1] for tokens in X} == {"DT", "PRP"}
    noisy, _ = datasets.make_sentences(300, noise=0.5, random_state=0)
    assert len({tokens[0][1] for tokens in noisy}) == 8


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_seed_decides_the_data(generator):
    make = partial(generator, noise=0.1)
    assert_equal(make(random_state=1), make(random_state=np.random.RandomState(1)))
    with pytest.raises(AssertionError):
        assert_equal(make(random_state=1), make(random_state=2))


@pytest.mark.parametrize("generator", GENERATORS)
def test_bad_parameters_are_named(generator):
    for size in 0, 2.5, (1, 2, 3):
        with pytest.raises(ValueError, match="'n_s"):
            generator(size)
    with pytest.raises(ValueError, match="noise"):
        generator(noise=np.nan)
