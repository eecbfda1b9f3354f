"""Predict ratings whose order matters, and compare with a classifier that ignores the order."""

import matplotlib.pyplot as plt
import numpy as np

from cs725.datasets import make_ordinal
from cs725.metrics import mean_absolute_rank_error
from cs725.model_selection import GridSearchCV, train_test_split
from cs725.svm import SVC, OrdinalSVM

RATINGS = np.array(["awful", "poor", "fair", "good", "superb"])

X, ranks = make_ordinal(2_150, n_features=10, n_classes=5, noise=0.3, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(
    X, RATINGS[ranks], train_size=150, random_state=0
)


def rank_error(model, X, y):
    return mean_absolute_rank_error(y, model.predict(X), labels=RATINGS)


def tuned(model):
    grid = {"C": [1, 10, 100], "gamma": [0.001, 0.01, 0.1]}
    search = GridSearchCV(model, grid, scoring=lambda *fold: -rank_error(*fold))
    return search.fit(X_train, y_train).best_estimator_


ordinal, unordered = tuned(OrdinalSVM(classes=RATINGS)), tuned(SVC())
print(f"OrdinalSVM rank error: {rank_error(ordinal, X_test, y_test):.3f}")
print(f"SVC rank error:        {rank_error(unordered, X_test, y_test):.3f}")

_, ax = plt.subplots(layout="constrained")
scores = [ordinal.latent(X_test[y_test == rating]) for rating in RATINGS]
ax.violinplot(scores, showextrema=False)
ends = 0.5, len(RATINGS) + 0.5
ax.hlines(ordinal.thresholds_, *ends, "black", "--", linewidth=0.8, label="learned thresholds")
ax.set_xticks(range(1, len(RATINGS) + 1), RATINGS)
ax.set(xlabel="true rating of a test row", ylabel="learned score", xlim=ends)
ax.legend()
plt.show()
