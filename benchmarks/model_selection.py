"""Searches that share work."""

from cs725.datasets import load_letter
from cs725.model_selection import GridSearchCV
from cs725.neighbors import KNeighborsClassifier
from cs725.preprocessing import StandardScaler
from cs725.svm import SVC
from cs725.tree import DecisionTreeClassifier


class Search:
    searches = {
        "svc": (
            SVC(),
            {"C": [0.1, 1, 10, 100, 1000], "gamma": [0.003, 0.01, 0.03, 0.1, 0.3]},
            5000,
        ),
        "neighbours": (KNeighborsClassifier(), {"n_neighbors": range(1, 31)}, None),
        "tree": (DecisionTreeClassifier(random_state=0), {"max_depth": range(1, 21)}, None),
    }
    params = list(searches)
    param_names = ["search"]

    def setup(self, search):
        model, grid, n = self.searches[search]
        X, y = load_letter()
        self.X, self.y = StandardScaler().fit_transform(X)[:n], y[:n]
        self.search = GridSearchCV(model, grid)

    def time_search(self, search):
        self.search.fit(self.X, self.y)
