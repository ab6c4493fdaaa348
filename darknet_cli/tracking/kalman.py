"""A constant-velocity Kalman filter for many boxes at once, as in SORT (Bewley and others, 2016).

Centre x, centre y, width and height are filtered separately, so each has a 2 × 2 covariance and nothing is inverted.
All noise is in units of the box's size, which cancels out of the gains. Time is in seconds, so frames may be skipped.
"""

import numpy as np
from numpy.typing import NDArray

State = NDArray[np.float64]
"""(5, boxes, 4): the value, its velocity, the value's variance, their covariance and the velocity's variance."""

# Variances for the centre and the size.
_MEASUREMENT = np.repeat([0.05, 0.1], 2) ** 2
_DRIFT = np.repeat([0.2, 0.2], 2) ** 2  # Of the value's random walk, in a second.
_ACCELERATION = np.repeat([0.5, 0.1], 2) ** 2  # Of the velocity's.
_FIRST_VELOCITY = np.repeat([5.0, 0.2], 2) ** 2
# A step may halve a size at most, so that it stays positive.
_MOST_SHRINKAGE, _ANY_MOVE = np.repeat([0, -0.5], 2), np.repeat([-np.inf, 0], 2)


def start(boxes: NDArray[np.floating]) -> State:
    state = np.zeros((5, len(boxes), 4))
    state[0], state[2], state[4] = boxes, _MEASUREMENT, _FIRST_VELOCITY
    return state


def predict(state: State, seconds: float) -> None:
    """In place."""
    value, velocity, variance, covariance, velocity_variance = state
    value += np.maximum(seconds * velocity, value * _MOST_SHRINKAGE + _ANY_MOVE)
    spread = seconds * velocity_variance
    variance += seconds * (2 * covariance + spread + _DRIFT)
    covariance += spread
    velocity_variance += seconds * _ACCELERATION


def update(state: State, boxes: NDArray[np.floating]) -> State:
    """In place."""
    gains = state[2:4] / (state[2] + _MEASUREMENT)
    state[:2] += gains * (boxes - state[0])
    state[4] -= gains[1] * state[3]
    state[2:4] = gains * _MEASUREMENT
    return state
