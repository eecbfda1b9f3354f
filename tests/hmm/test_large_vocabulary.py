import numpy as np

from cs725.hmm import CategoricalHMM


def test_a_sequence_scores_alike_alone_and_among_more_steps_than_symbols():
    X = np.random.default_rng(0).integers(50, size=(200, 1))
    model = CategoricalHMM(3, random_state=0, tol=np.inf, missing="marginalize").fit(X)
    X = np.where(np.arange(200)[:, None] == 4, np.nan, X)
    together = model.predict_proba(X, [10, 190])
    np.testing.assert_allclose(model.predict_proba(X[:10]), together[:10], rtol=1e-12)
    assert np.array_equal(model.predict(X[:10]), model.predict(X, [10, 190])[:10])
