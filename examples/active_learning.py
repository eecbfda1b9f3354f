"""Label only the letters that an SVM is least sure of, and compare with labelling at random."""

import matplotlib.pyplot as plt
import numpy as np

from cs725 import plot
from cs725.active import ActiveLearner, simulate
from cs725.datasets import load_letter
from cs725.svm import SVC

X, y = load_letter()
X, y = X[y < 6], y[y < 6]  # A to F
pool, test = (X[:3_000], y[:3_000]), (X[3_000:], y[3_000:])


def curve(strategy, seed):
    learner = ActiveLearner(SVC(C=10, gamma=0.02), strategy, min_labels=20, random_state=seed)
    return simulate(learner, *pool, *test, batch_size=20, max_labels=300)


curves = {name: [curve(name, seed) for seed in range(3)] for name in ("margin", "random")}
for name, repeats in curves.items():
    print(f"accuracy with 300 labels, {name}: {np.mean([run.scores[-1] for run in repeats]):.3f}")

plot.active_learning_curves(curves).set(ylabel="test accuracy", title="Reading the letters A to F")
plt.show()
