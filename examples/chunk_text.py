"""Train a CRF to split sentences into phrases, and score it on others.

Usage: python chunk_text.py [TRAIN TEST]

Each file has a word, its part of speech and its chunk label on each line, as in CoNLL-2000. Without
files, the sentences come from a toy grammar.
"""

import sys
import warnings
from time import perf_counter

import matplotlib.pyplot as plt

from cs725.datasets import make_sentences
from cs725.exceptions import ConvergenceWarning
from cs725.io import read_conll
from cs725.metrics import chunk_scores, token_accuracy_score
from cs725.structured import CRF, WindowFeatures

TEMPLATES = [
    *(f"{column}[{i}]" for column in ("word", "tag") for i in range(-2, 3)),
    *(f"word[{i}]|word[{i + 1}]" for i in (-1, 0)),
    *(f"tag[{i}]|tag[{i + 1}]" for i in range(-2, 2)),
    *(f"tag[{i}]|tag[{i + 1}]|tag[{i + 2}]" for i in range(-2, 1)),
]

if len(sys.argv) == 1:
    data = [make_sentences(500, noise=0.3, random_state=seed) for seed in (0, 1)]
elif len(sys.argv) == 3:
    data = [read_conll(path) for path in sys.argv[1:]]
else:
    sys.exit(__doc__)
(sentences, labels), (test_sentences, test_labels) = data

start = perf_counter()
window = WindowFeatures(TEMPLATES)
X = window.fit_transform(sentences)
built = perf_counter()
with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the gap is printed
    model = CRF(c2=1.0, max_iterations=100).fit(X, labels)
trained = perf_counter()

predicted = model.predict(window.transform(test_sentences))
scores, record = chunk_scores(test_labels, predicted), model.convergence_
print(f"chunk F1:       {100 * scores.f1:.2f}")
print(f"token accuracy: {token_accuracy_score(test_labels, predicted):.4f}")
print(f"features:       {built - start:.1f} s for {X[0].shape[1]:,} attributes")
print(f"training:       {trained - built:.1f} s for {record.n_iter} iterations")
print(f"objective:      {record.objective:.1f}, at most {record.gap:.1f} above the optimum")

_, ax = plt.subplots(layout="constrained")
kinds = sorted(scores.by_type.items(), key=lambda item: item[1].n_true)
names = [f"{name} ({kind.n_true:,})" for name, kind in kinds]
bars = ax.barh(names, [100 * kind.f1 for _, kind in kinds], color="#0072B2")
ax.bar_label(bars, fmt="%.1f", padding=3)
ax.set(xlabel="F1 on the test sentences (%)", ylabel="phrase (number)", xlim=(0, 110))
plt.show()
