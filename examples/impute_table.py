"""Fill the gaps in a table of strings and numbers, and check the guesses against hidden values."""

import matplotlib.pyplot as plt
import numpy as np

from cs725.datasets import load_penguins
from cs725.distributions import Categorical, Dirichlet, Gaussian, Independent
from cs725.mixture import Mixture

ISLAND, MEASURES, MASS, SEX = 0, (1, 2, 3, 4), 4, 5

truth = load_penguins()[0][:, :6]
known = truth == truth  # a gap is NaN, which equals nothing
hidden = known & (np.random.default_rng(0).random(truth.shape) < 0.2)
table = np.where(hidden, np.nan, truth)

# In each component the four measures are jointly Gaussian, and island and sex are independent.
bird = Independent({MEASURES: Gaussian(reg_covar=0.1)}, categorical=Categorical(prior=Dirichlet(2)))
model = Mixture(bird, 6, n_init=3, max_iter=500, random_state=0).fit(table)
filled, spread = model.impute(table, return_std=True)

rows = hidden[:, MASS]
actual, guessed = truth[rows, MASS].astype(float), filled[rows, MASS].astype(float)
average = np.nanmean(table[:, MASS].astype(float))
print(f"mass error of the mixture (g): {np.abs(guessed - actual).mean():.0f}")
print(f"mass error of the average (g): {np.abs(average - actual).mean():.0f}")
print(f"sexes right:   {np.mean((filled == truth)[hidden[:, SEX], SEX]):.2f}")
print(f"islands right: {np.mean((filled == truth)[hidden[:, ISLAND], ISLAND]):.2f}")

_, ax = plt.subplots(layout="constrained")
style = {"fmt": "o", "color": "#0072B2", "elinewidth": 0.6, "markersize": 4}
ax.errorbar(actual, guessed, 2 * spread[rows, MASS], label="guess ± 2 deviations", **style)
ax.axline((average, average), slope=1, color="black", linestyle="--", label="perfect")
ax.set(xlabel="hidden body mass (g)", ylabel="imputed body mass (g)")
ax.legend(loc="upper left")
plt.show()
