"""Learn the bills of Adelie penguins, and raise an alarm at a bird of any other species."""

import matplotlib.pyplot as plt
import numpy as np

from cs725 import plot
from cs725.datasets import load_penguins
from cs725.model_selection import NoveltyDetector, train_test_split
from cs725.pipeline import make_pipeline
from cs725.preprocessing import StandardScaler
from cs725.svm import OneClassSVM

table, species = load_penguins()
bills = table[:, 1:3].astype(float)
measured = ~np.isnan(bills).any(axis=1)
familiar, novel = bills[measured & (species == "Adelie")], bills[measured & (species != "Adelie")]
train, held_out = train_test_split(familiar, test_size=0.3, random_state=0)

# The threshold comes from cross-validation, so about 5% of new Adelie birds should set it off.
region = make_pipeline(StandardScaler(), OneClassSVM(gamma=0.1))
detector = NoveltyDetector(region, false_alarm=0.05).fit(train)

print(f"false alarms:  {np.mean(detector.predict(held_out) == -1):.3f}")
print(f"others caught: {np.mean(detector.predict(novel) == -1):.3f}")

ax = plot.one_class_contours(detector, np.vstack([held_out, novel]))
ax.set(xlabel="bill length (mm)", ylabel="bill depth (mm)", title="Birds that the model never saw")
plt.show()
