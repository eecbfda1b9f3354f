"""Train an SVM to read letters, and print its accuracy, its time and its duality gap."""

from time import perf_counter

import cs725
from cs725.datasets import load_letter
from cs725.svm import SVC

X, y = load_letter()
train, test = slice(16_000), slice(16_000, None)

start = perf_counter()
model = SVC(C=10, gamma=0.05).fit(X[train], y[train])
seconds = perf_counter() - start

record = model.convergence_
cs725.show_config()
print(f"test accuracy: {model.score(X[test], y[test]):.4f}")
print(f"training time: {seconds:.2f} s for 16,000 rows and 26 classes")
print(f"duality gap:   {record.gap:.3g} on an objective of {record.objective:.6g}")
