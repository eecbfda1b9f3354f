"""Fit a ridge model and a mixture to Parquet files four times the size of the workers' memory.

    python -m benchmarks.out_of_core [megabytes for each of the two workers] [folder]

The files go to a temporary folder inside the given one, and are deleted. Peak memory is each
worker's greatest resident size since it started, as the system counts it. Not for Windows.
"""

import math
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_WORKERS, N_FEATURES, ROWS_PER_FILE, TIMES_MEMORY = 2, 15, 100_000, 4
COLUMNS = [f"x{j}" for j in range(N_FEATURES)]
COEF = np.linspace(-1, 1, N_FEATURES)
MEANS = 3 * np.eye(3, N_FEATURES)


def write_file(path, seed):
    import pandas as pd

    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS_PER_FILE, N_FEATURES)) + MEANS[rng.integers(3, size=ROWS_PER_FILE)]
    frame = pd.DataFrame(X, columns=COLUMNS).assign(y=X @ COEF + rng.normal(size=ROWS_PER_FILE))
    frame.to_parquet(path, compression=None, use_dictionary=False, index=False)


def peak_megabytes():
    import resource

    # On Linux, getrusage would also count the process that started this one.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(megabytes=500, folder=None):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    from cs725.distributed import fit
    from cs725.linear_model import Ridge
    from cs725.mixture import GaussianMixture

    limit = int(float(megabytes) * 1e6)
    n_files = math.ceil(TIMES_MEMORY * N_WORKERS * limit / (8 * (N_FEATURES + 1) * ROWS_PER_FILE))
    with (
        tempfile.TemporaryDirectory(dir=folder) as folder,
        LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        paths = [Path(folder, f"{i:05}.parquet") for i in range(n_files)]
        client.gather(client.map(write_file, paths, range(n_files)))
        size = sum(path.stat().st_size for path in paths)
        print(f"{n_files * ROWS_PER_FILE:,} rows in {n_files} files, {size / 1e6:,.0f} MB")
        print(f"{N_WORKERS} workers, each limited to {limit / 1e6:.0f} MB")
        table = dd.read_parquet(folder)

        def timed(model, *data):
            start = time.perf_counter()
            fit(model, *data)
            seconds, peaks = time.perf_counter() - start, client.run(peak_megabytes).values()
            print(
                f"{model}: {seconds:.1f} s, {model.convergence_.n_iter} iteration(s); peak MB of "
                f"the workers {[round(peak) for peak in peaks]}, of the client and the scheduler "
                f"{peak_megabytes():.0f}",
                flush=True,
            )
            return model

        ridge = timed(Ridge(), table[COLUMNS], table["y"])
        print(f"  largest error of a coefficient: {abs(ridge.coef_ - COEF).max():.1e}")
        means = timed(GaussianMixture(3, random_state=0), table[COLUMNS]).means_
        print(f"  largest error of a mean: {abs(means - MEANS[means.argmax(axis=1)]).max():.1e}")
        print(
            f"workers restarted: {len(set(workers.values()) - {*client.run(os.getpid).values()})}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
