"""Predicts the next traffic matrix, by whichever simple rule has been right most lately.

The rules are "as it was k steps ago", which for k = 1 is "same as last time" and otherwise finds a training
job's period, and averages that forget at several speeds.
"""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats

MOST_HISTORY = 96
_MEMORIES = (0.2, 0.4, 0.6, 0.8, 0.9)


def forecast(history: Floats) -> Floats:
    """`history` has a row for each past matrix, oldest first."""
    history = history[-MOST_HISTORY:]
    judged = (len(history) + 1) // 2
    if len(history) < 4:
        return np.asarray(history[-1])
    # Each has a prediction for each of the judged steps, and then for the next one.
    rules = [history[-judged - lag : len(history) - lag + 1] for lag in range(1, len(history) - judged + 1)]
    for memory in _MEMORIES:
        averages = history.copy()
        for step in range(1, len(history)):
            averages[step] += memory * (averages[step - 1] - history[step])
        rules.append(averages[-judged - 1 :])
    errors = [np.abs(rule[:-1] - history[-judged:]).sum() for rule in rules]
    return np.asarray(rules[int(np.argmin(errors))][-1])
