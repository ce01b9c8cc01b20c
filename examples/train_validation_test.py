"""Choose on validation rows and report on test rows, which influence no choice."""

from sklearn.datasets import load_digits
from sklearn.svm import SVC

import foldpar

X, y = load_digits(return_X_y=True)
grid = {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3, 1e-2]}

# The search sees only the 80% that the outer split trains on, and validates on a quarter of it.
search = foldpar.GridSearchCV(SVC(), grid, cv=foldpar.Holdout(0.25, random_state=0))
result = foldpar.cross_validate(search, X, y, cv=foldpar.Holdout(0.2, random_state=0))
print(result)
