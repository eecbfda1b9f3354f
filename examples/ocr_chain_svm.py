"""Read handwritten words with a chain SVM, compiled and then written as a problem in Python.

Usage: python ocr_chain_svm.py letter.data[.gz]

The file is Ben Taskar's OCR data set. Each line is a letter: its id, the letter, the next id, the
word's id, its position, its fold, and 128 pixels. Training uses fold 0 and testing the other nine.
"""

import sys
import time

import numpy as np

from cs725.metrics import token_accuracy_score
from cs725.structured import Chain, StructuredProblem, StructuredSVM

N_LETTERS = 26


class PythonChain(StructuredProblem):
    """The same model as `Chain`."""

    def joint_features(self, x, y):
        letters = np.eye(N_LETTERS)[y]
        return np.append(letters.T @ x, letters[:-1].T @ letters[1:])

    def loss(self, y_true, y):
        return np.count_nonzero(y_true != y)

    def argmax(self, x, w, bonus=0):
        moves = w[-(N_LETTERS**2) :].reshape(N_LETTERS, N_LETTERS)
        scores = x @ w[: -(N_LETTERS**2)].reshape(N_LETTERS, -1).T + bonus
        for t in range(1, len(x)):
            scores[t] += (scores[t - 1, :, None] + moves).max(axis=0)
        path = [scores[-1].argmax()]
        for row in scores[-2::-1]:
            path.append((row + moves[:, path[-1]]).argmax())
        return np.array(path[::-1])

    def loss_augmented_argmax(self, x, y_true, w):
        return self.argmax(x, w, bonus=y_true[:, None] != np.arange(N_LETTERS))


def read_words(path):
    """Each word's pixels, its letters as numbers, and its fold."""
    letter = {1: lambda text: ord(text) - ord("a")}
    table = np.loadtxt(path, converters=letter, usecols=range(134))
    words = np.split(table, np.flatnonzero(np.diff(table[:, 3])) + 1)
    return [(word[:, 6:], word[:, 1].astype(int), word[0, 5]) for word in words]


def main(path):
    words = read_words(path)
    train = list(zip(*((x, y) for x, y, fold in words if fold == 0)))
    X_test, y_test = zip(*((x, y) for x, y, fold in words if fold != 0))
    for problem in Chain(), PythonChain():
        start = time.perf_counter()
        model = StructuredSVM(problem, C=0.15).fit(*train)
        seconds = time.perf_counter() - start
        accuracy = token_accuracy_score(y_test, model.predict(X_test))
        print(f"{type(problem).__name__}: letter accuracy {accuracy:.4f}, fit in {seconds:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
