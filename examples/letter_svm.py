"""Tune an SVM to read letters, train it, save it and load it back. The picture needs matplotlib."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import cs725
from cs725.datasets import load_letter
from cs725.model_selection import GridSearchCV
from cs725.svm import SVC

X, y = load_letter()
tune, train, test = slice(2_000), slice(16_000), slice(16_000, None)

grid = {"C": [0.3, 1, 3, 10], "gamma": [0.003, 0.01, 0.03, 0.1]}
search = GridSearchCV(SVC(), grid, cv=3, refit=False).fit(X[tune], y[tune])

start = perf_counter()
model = SVC(**search.best_params_).fit(X[train], y[train])
seconds = perf_counter() - start

with TemporaryDirectory() as folder:
    path = Path(folder, "letters.cs725")
    cs725.save(model, path)
    loaded, size = cs725.load(path), path.stat().st_size

record = model.convergence_
cs725.show_config()
print(f"best settings: {search.best_params_}")
print(f"training time: {seconds:.2f} s for 16,000 rows and 26 classes")
print(f"duality gap:   {record.gap:.3g} on an objective of {record.objective:.6g}")
print(f"model file:    {size / 1e6:.1f} MB")
print(f"test accuracy: {loaded.score(X[test], y[test]):.4f}")

if find_spec("matplotlib"):
    import matplotlib.pyplot as plt

    cs725.plot.search_heat_map(search).set_title("Cross-validated accuracy on 2,000 letters")
    plt.show()
