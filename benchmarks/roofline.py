"""Each engine's rate on one core, as a share of that core's peak: `python -m benchmarks.roofline`.

A rate is the work that the mathematics requires over the time of a whole public call, so checks,
copies and exponentials count against it. Needs a C compiler, for the peaks.
"""

import ctypes
import subprocess
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np

import cs725

from .scaling import blobs, plane, sentences


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=10))


def peaks():
    """Operations a second in each precision, and bytes read a second."""
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "roofline.so"), Path(__file__).with_suffix(".c")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", built, source], check=True)
        library = ctypes.CDLL(str(built))

    def rate(function, *arguments):
        function.restype = ctypes.c_double
        return function(*arguments) / seconds(lambda: function(*arguments))

    values = np.ones(50_000_000)
    operations = rate(library.multiply_add, ctypes.c_long(20_000_000), ctypes.c_double(0.5))
    memory = rate(library.stream, ctypes.c_void_p(values.ctypes.data), ctypes.c_long(values.size))
    return {"float64": operations, "float32": 2 * operations, "memory": memory}


# Each case returns a call, the work in it, and the limit that the work is held against.
def kernel_rows():
    X, y = blobs(4000, 256, 2, 0)
    model = cs725.svm.SVC().fit(X[:2000], y[:2000])
    return lambda: model.decision_function(X), 2 * X.size * len(model.support_), "float64"


def smo_steps():
    X, y = blobs(2400, 8, 2)
    K = cs725.kernels.Gaussian(0.1)(X)
    model = cs725.svm.SVC(C=100, kernel="precomputed", shrinking=False).fit(K, y)
    return lambda: model.fit(K, y), 2 * K[0].nbytes * int(model.n_iter_[0]), "memory"


def distance_tiles():
    X = blobs(10_000, 256)[0]
    model = cs725.neighbors.NearestNeighbors(algorithm="brute").fit(X)
    return lambda: model.kneighbors(X[:2000]), 2 * X.size * 2000, "float32"


def kd_tree_leaves():
    X = blobs(20_000, 16)[0]
    tree = cs725.neighbors.KDTree(X)
    tree.query(X[:2000], 5)
    return lambda: tree.query(X[:2000], 5), 3 * 16 * tree.get_n_calls(), "float64"


def nearest_centres():
    X = blobs(50_000, 64)[0]
    model = cs725.cluster.KMeans(256, max_iter=1, random_state=0).fit(X[:2000])
    return lambda: model.predict(X), 2 * X.size * 256, "float64"


def gaussian_densities():
    X = blobs(30_000, 64)[0]
    model = cs725.mixture.GaussianMixture(16, max_iter=1, random_state=0).fit(X[:5000])
    return lambda: model.score_samples(X), X.size * 65 * 16, "float64"


def gaussian_moments():
    X = blobs(100_000, 128)[0]
    return lambda: cs725.distributions.Gaussian().fit(X), X.size * 129, "float64"


def gram_matrix():
    X, y = plane(40_000, 239)  # a wider one is formed in float32
    return lambda: cs725.linear_model.Ridge().fit(X, y), X.size * 240, "float64"


def dual_descent():
    X, y = blobs(50_000, 400, 2, 0.02)
    model = cs725.svm.LinearSVC(C=1e-4, dual=True, tol=1e-9).fit(X, y)
    return lambda: model.fit(X, y), X.nbytes * model.n_iter_, "memory"


def split_scans():
    X, y = blobs(200_000, 16, 2)
    model = cs725.tree.DecisionTreeClassifier().fit(X, y)
    visits = model.tree_.n_node_samples[model.tree_.children_left >= 0].sum()
    # A scan reads each entry of 8 bytes, and the partition reads and writes it.
    return lambda: model.fit(X, y), 24 * 16 * int(visits), "memory"


def class_counts():
    X, y = blobs(50_000, 400)
    X = np.abs(X)
    return lambda: cs725.naive_bayes.MultinomialNB().fit(X, y), X.nbytes, "memory"


def chain_pass(method):
    X = np.random.default_rng(0).integers(8, size=(100_000, 1))
    model = cs725.hmm.CategoricalHMM(48, n_iter=1, random_state=0).fit(X[:5000])
    return lambda: getattr(model, method)(X), 2 * len(X) * 48**2, "float64"


def viterbi():
    return chain_pass("decode")


def forward_pass():
    return chain_pass("score")


def crf_gradients():
    X, y = sentences(2000)
    model = cs725.structured.CRF(max_iterations=40, epsilon=0, delta=0).fit(X, y)
    # The forward pass, the backward pass and the expected transitions each cost 2 K^2 a token.
    work = 6 * len(model.classes_) ** 2 * 24 * len(X) * model.convergence_.n_iter
    return lambda: model.fit(X, y), work, "float64"


def argmax_oracle():
    X, y = blobs(10_000, 200, 26, 0.1)
    model = cs725.structured.StructuredSVM(
        cs725.structured.Multiclass(), 0.01, solver="cutting_plane"
    ).fit(X, y)
    return lambda: model.fit(X, y), 2 * X.size * 26 * model.convergence_.n_iter, "float64"


CASES = [
    kernel_rows, smo_steps, distance_tiles, kd_tree_leaves, nearest_centres, gaussian_densities,
    gaussian_moments, gram_matrix, dual_descent, split_scans, class_counts, viterbi, forward_pass,
    crf_gradients, argmax_oracle,
]  # fmt: skip


def report(names):
    limits = peaks()
    units = {"float64": "GFLOP/s", "float32": "GFLOP/s in float32", "memory": "GB/s"}
    print("| loop | rate | share of the peak |\n|---|---|---|")
    for limit, peak in limits.items():
        print(f"| peak | {peak / 1e9:.1f} {units[limit]} | |")
    for case in CASES:
        if not names or case.__name__ in names:
            call, work, limit = case()
            rate = work / seconds(call)
            cells = f"{rate / 1e9:.1f} {units[limit]} | {rate / limits[limit]:.0%}"
            print(f"| {case.__name__.replace('_', ' ')} | {cells} |", flush=True)


if __name__ == "__main__":
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    with threadpool_limits(1), cs725.config_context(n_threads=1):
        report(sys.argv[1:])
