"""scikit-activeml and cleanlab on given features: labeling.py choose|suspect FILE.npz. Prints rows as JSON."""

import json
import sys
import warnings

import numpy as np
from cleanlab.rank import get_label_quality_scores
from skactiveml import stream
from skactiveml.classifier import ParzenWindowClassifier, SklearnClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

SHARE, BATCH, LATE = 0.1, 25, 200
STRATEGIES = ("VariableUncertainty", "Split", "StreamProbabilisticAL")


def regression() -> LogisticRegression:
    return LogisticRegression(C=10, max_iter=300)


def choose(name: str, features: np.ndarray, labels: np.ndarray) -> list[int]:
    """The strategy decides on each image as it comes. Its classifier has the labels that are `LATE` images old."""
    strategy, classes, chosen = getattr(stream, name)(budget=SHARE, random_state=0), np.unique(labels), []
    for start in range(0, len(features), BATCH):
        known, batch = [row for row in chosen if row < start - LATE], features[start : start + BATCH]
        if name == "StreamProbabilisticAL":
            classifier = ParzenWindowClassifier(classes=classes, metric_dict={"gamma": 2})
        else:
            classifier = SklearnClassifier(regression(), classes=classes)
        classifier.fit(*((features[known], labels[known]) if known else (batch, np.full(len(batch), np.nan))))
        rows, utilities = strategy.query(batch, clf=classifier, return_utilities=True)
        strategy.update(batch, rows, budget_manager_param_dict={"utilities": utilities})
        chosen += [start + int(row) for row in rows]
    return chosen


def suspect(features: np.ndarray, labels: np.ndarray) -> list[int]:
    probabilities = cross_val_predict(regression(), features, labels, cv=5, method="predict_proba")
    return np.argsort(get_label_quality_scores(labels, probabilities, method="normalized_margin")).tolist()


warnings.simplefilter("ignore")
given = np.load(sys.argv[2])
data = given["features"], given["labels"]
print(json.dumps({name: choose(name, *data) for name in STRATEGIES} if sys.argv[1] == "choose" else suspect(*data)))
