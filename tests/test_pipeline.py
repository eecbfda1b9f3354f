import pickle

import numpy as np
import pytest
import sklearn.pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler

import cs725
from cs725.decomposition import PCA
from cs725.model_selection import cross_val_score
from cs725.pipeline import Pipeline, make_pipeline
from cs725.preprocessing import StandardScaler
from cs725.svm import SVC
from tests.support import assert_same_signature, load


def test_it_is_its_steps_in_turn(rng):
    X, y, weights = rng.normal(size=(40, 3)) * 99, np.arange(40) % 2, rng.random(40)
    model = make_pipeline(MinMaxScaler(), "passthrough", StandardScaler(), SVC(C=3))
    model = pickle.loads(pickle.dumps(cs725.clone(model).fit(X, y, svc__sample_weight=weights)))
    Z = StandardScaler().fit_transform(MinMaxScaler().fit_transform(X))
    assert_array_equal(model.decision_function(X), SVC(C=3).fit(Z, y, weights).decision_function(Z))
    assert_allclose(model[:-1].inverse_transform(model[:-1].transform(X)), X)
    assert model.named_steps.svc is model["svc"] is model[-1] and model.n_features_in_ == 3
    assert not hasattr(model, "predict_proba") and not hasattr(model, "transform")


def test_parameters_and_names_are_the_peers():
    assert_same_signature(Pipeline, sklearn.pipeline.Pipeline)
    assert_same_signature(make_pipeline, sklearn.pipeline.make_pipeline)
    ours, peer = (
        make(StandardScaler(), StandardScaler(), SVC()).set_params(svc=PCA(), svc__n_components=1)
        for make in (make_pipeline, sklearn.pipeline.make_pipeline)
    )
    assert ours.get_params().keys() == peer.get_params().keys()
    assert ours.fit(np.eye(3)).get_feature_names_out().tolist() == ["pca0"]


def test_a_failed_refit_leaves_every_step(rng):
    X, y = rng.normal(size=(20, 2)), np.arange(20) % 2
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match="class"):
        model.fit(X + 9, 0 * y)
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(
    "model",
    [
        Pipeline([]),
        Pipeline([("a", SVC()), ("b", SVC())]),
        Pipeline([("a", PCA()), ("a", SVC())]),
        Pipeline([("a", SVC())], memory="cache"),
    ],
)
def test_bad_steps_are_refused(model):
    with pytest.raises(TypeError):
        model.fit(np.eye(2), [0, 1])


def test_scaling_rescues_the_svm_on_spam():
    assert cross_val_score(make_pipeline(StandardScaler(), SVC()), *load("spam")).mean() > 0.92
