"""Find how many levels a noisy signal has, and where it jumps between them, without labels."""

import matplotlib.pyplot as plt
import numpy as np

from cs725 import plot
from cs725.datasets import make_sequences
from cs725.hmm import GaussianHMM

signals, levels = make_sequences(9, length=400, n_states=3, stay=0.98, noise=0.5, random_state=0)
train, signal, truth = signals[1:], signals[0], levels[0]

models = [GaussianHMM(k, n_iter=500, n_init=3, random_state=0).fit(train) for k in (2, 3, 4)]
model = min(models, key=lambda model: model.bic(train))

# States come in no order, so number them by their means.
means = model.means_[:, 0]
level_of_state = means.argsort().argsort()
print(f"states chosen by BIC:    {model.n_components}")
print(f"segments found:          {len(model.segments(signal))}")
print(f"steps right, HMM:        {np.mean(level_of_state[model.predict(signal)] == truth):.3f}")
print(f"steps right, one by one: {np.mean(signal[:, 0].round().clip(0, 2) == truth):.3f}")

ax = plot.hmm_states(model, signal, state_names=[f"level {mean:z.1f}" for mean in means])
ax.set_ylabel("signal")
plt.show()
