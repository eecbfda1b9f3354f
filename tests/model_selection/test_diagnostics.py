import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier, DummyRegressor

from cs725.model_selection import NoveltyDetector, bias_variance
from cs725.neighbors import KernelDensity
from cs725.svm import OneClassSVM


@pytest.mark.parametrize(
    "model", [KernelDensity(bandwidth=0.4), OneClassSVM(gamma=0.5, nu=0.05)], ids=str
)
def test_false_alarms_come_at_the_chosen_rate(model, rng):
    X, fresh = rng.normal(size=(1500, 5)), rng.normal(size=(4000, 5))
    detector = NoveltyDetector(model, false_alarm=0.05).fit(X)
    assert_allclose((detector.predict(fresh) == -1).mean(), 0.05, atol=0.018)
    assert (detector.predict(fresh[:200] + 3) == -1).mean() > 0.95


def test_too_few_rows_and_zero_densities(rng):
    X = rng.normal(size=(20, 2))
    with pytest.warns(UserWarning, match="Add more"), pytest.warns(match="nothing can raise"):
        detector = NoveltyDetector(KernelDensity(kernel="tophat", bandwidth=0.1)).fit(X)
    assert not np.isnan(detector.decision_function(X + 9)).any()


def test_the_variance_of_a_mean(rng):
    X, y = np.zeros((50, 1)), rng.normal(size=50)
    found = bias_variance(
        DummyRegressor(), X, y, X_test=X[:1], y_test=[3], n_rounds=800, random_state=0
    )
    assert_allclose(found.variance, y.var() / 50, rtol=0.15)
    assert_allclose(found.bias, (3 - y.mean()) ** 2, rtol=0.02)
    assert_allclose([found.loss, found.net_variance], [found.bias + found.variance, found.variance])


def test_the_zero_one_loss_of_guessing():
    guess = DummyClassifier(strategy="stratified")
    X, y = np.zeros((100, 1)), np.where(np.arange(100) < 80, "common", "rare")
    found = bias_variance(guess, X, y, n_rounds=200, random_state=0)
    assert_allclose(found, [0.8 * 0.2 * 2, 0.2, 0.2, 0.8 * 0.2 - 0.2 * 0.2], atol=0.03)
