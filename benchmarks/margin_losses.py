"""MarginClassifier on each of its solvers, and the test of separability."""

from cs725.svm import MarginClassifier, is_separable

from .kernel_machines import letter


class Losses:
    params = (
        ["hinge", "squared_hinge", "logistic", "exponential"],
        ["linear", "rbf", "large C", "no penalty"],
    )
    param_names = ["loss", "model"]

    def setup(self, loss, model):
        self.X, y = letter(10_000)
        self.y = y % 2
        costs = {"large C": 1e4, "no penalty": float("inf")}
        settings = {"C": costs[model]} if model in costs else {"kernel": model}
        self.model = MarginClassifier(loss, **settings)

    def time_fit(self, loss, model):
        self.model.fit(self.X, self.y)


class Separability:
    params = [True, False]
    param_names = ["separable"]

    def setup(self, separable):
        self.X, y = letter(10_000)
        self.y = self.X.sum(axis=1) > 0 if separable else y % 2

    def time_is_separable(self, separable):
        is_separable(self.X, self.y)
