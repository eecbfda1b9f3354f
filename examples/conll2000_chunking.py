"""Train a CRF to chunk the CoNLL-2000 sentences, and score it on the test file.

Usage: python conll2000_chunking.py TRAIN TEST

Each file, plain or gzipped, has a word, its part-of-speech tag and its chunk label on each line.
"""

import argparse
import warnings
from time import perf_counter

from cs725.exceptions import ConvergenceWarning
from cs725.io import read_conll
from cs725.metrics import chunk_f1_score, token_accuracy_score
from cs725.structured import CRF, WindowFeatures

TEMPLATES = [
    *(f"{column}[{i}]" for column in ("word", "tag") for i in range(-2, 3)),
    *(f"word[{i}]|word[{i + 1}]" for i in (-1, 0)),
    *(f"tag[{i}]|tag[{i + 1}]" for i in range(-2, 2)),
    *(f"tag[{i}]|tag[{i + 1}]|tag[{i + 2}]" for i in range(-2, 1)),
]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("train")
parser.add_argument("test")
files = parser.parse_args()
sentences, labels = read_conll(files.train)
test_sentences, test_labels = read_conll(files.test)

start = perf_counter()
window = WindowFeatures(TEMPLATES)
X = window.fit_transform(sentences)
built = perf_counter()
with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the gap is printed
    model = CRF(c2=1.0, max_iterations=100).fit(X, labels)
trained = perf_counter()

predicted = model.predict(window.transform(test_sentences))
record = model.convergence_
print(f"chunk F1:       {100 * chunk_f1_score(test_labels, predicted):.2f}")
print(f"token accuracy: {token_accuracy_score(test_labels, predicted):.4f}")
print(f"features:       {built - start:.1f} s for {X[0].shape[1]:,} attributes")
print(f"training:       {trained - built:.1f} s for {record.n_iter} iterations")
print(f"objective:      {record.objective:.1f}, at most {record.gap:.1f} above the optimum")
