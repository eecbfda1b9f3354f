"""Measures of a million seeded predictions."""

import numpy as np

from cs725 import metrics


class Measures:
    params = ["confusion_matrix", "f1_score", "roc_auc_score", "log_loss", "r2_score", "r_int"]
    param_names = ["measure"]

    def setup(self, measure):
        rng = np.random.default_rng(0)
        scores = rng.random(1_000_000)
        self.true = (rng.random(len(scores)) < scores).astype(int)
        of_scores = measure in ("roc_auc_score", "log_loss", "r2_score")
        self.predicted = scores if of_scores else (scores > 0.5).astype(int)

    def time_measure(self, measure):
        getattr(metrics, measure)(self.true, self.predicted)
