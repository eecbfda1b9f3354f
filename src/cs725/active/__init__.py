"""Active learning: choose the rows that are most worth labelling."""

from cs725.active._learner import ActiveLearner
from cs725.active._simulation import Simulation, simulate

__all__ = ["ActiveLearner", "Simulation", "simulate"]
