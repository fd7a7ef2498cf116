"""Curves through a record's events, evaluated only where they are asked for.

A series is one patient's events of one variable, `times[first:stop]`, in days and without repeats. Each
kernel takes, for every query, the bounds of its series and the time `at` which to read it.
"""

import numpy as np

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.kernels import inlined, kernel

# The rate of a code is local only in a series of at least two bins of this many events.
BIN_EVENTS = 10


@inlined
def _passed(times: Array, first: int, stop: int, at: float) -> int:
    """The position of the series' first event after `at`."""
    while first < stop:
        middle = (first + stop) // 2
        if times[middle] <= at:
            first = middle + 1
        else:
            stop = middle
    return first


@kernel
def _slope(times: Array, values: Array, first: int, stop: int, point: int) -> float:
    """PCHIP's derivative at a point (Fritsch and Butland, 1984; at the ends, Moler's three-point rule)."""
    if stop - first == 2:
        return float((values[first + 1] - values[first]) / (times[first + 1] - times[first]))
    middle = min(max(point, first + 1), stop - 2)
    near, far = times[middle] - times[middle - 1], times[middle + 1] - times[middle]
    rise, next_rise = (
        (values[middle] - values[middle - 1]) / near,
        (values[middle + 1] - values[middle]) / far,
    )
    if point == middle:
        if rise * next_rise <= 0:
            return 0.0
        return float(3 * (near + far) / ((2 * far + near) / rise + (far + 2 * near) / next_rise))
    if point > middle:
        near, far, rise, next_rise = far, near, next_rise, rise
    slope = ((2 * near + far) * rise - near * next_rise) / (near + far)
    if slope * rise <= 0:
        return 0.0
    return float(3 * rise if rise * next_rise <= 0 and abs(slope) > 3 * abs(rise) else slope)


@inlined
def _hermite_area(u: float, start: float, end: float, start_slope: float, end_slope: float) -> float:
    """The integral from 0 to u of the cubic with these values and slopes at 0 and 1."""
    square = 3 * (end - start) - 2 * start_slope - end_slope
    cube = 2 * (start - end) + start_slope + end_slope
    return u * (start + u * (start_slope / 2 + u * (square / 3 + u * cube / 4)))


@kernel
def lab_levels(times: Array, values: Array, first: Array, stop: Array, at: Array, window: float) -> Array:
    """The mean, over the window that ends `at`, of PCHIP through the values, flat past both ends."""
    levels = np.empty(len(at))
    for query in range(len(at)):
        low, high, begins, ends = first[query], stop[query], at[query] - window, at[query]
        area = values[low] * max(0.0, min(ends, times[low]) - begins)
        area += values[high - 1] * max(0.0, ends - max(begins, times[high - 1]))
        point = max(low, _passed(times, low, high, begins) - 1)
        while point < high - 1 and times[point] < ends:
            width, start, end = times[point + 1] - times[point], values[point], values[point + 1]
            leaving = width * _slope(times, values, low, high, point)
            arriving = width * _slope(times, values, low, high, point + 1)
            lower, upper = max(0.0, (begins - times[point]) / width), min(1.0, (ends - times[point]) / width)
            area += width * _hermite_area(upper, start, end, leaving, arriving)
            area -= width * _hermite_area(lower, start, end, leaving, arriving)
            point += 1
        levels[query] = area / window
    return levels


@kernel
def code_rates(times: Array, first: Array, stop: Array, at: Array, length: Array, window: float) -> Array:
    """Events a day, in records that run from day 0 to `length`, taken as at least one window.

    The rate is the mean over all bins of ten consecutive gaps that hold `at`: what averaging many random
    histograms tends to, without the random draws.
    """
    rates = np.empty(len(at))
    for query in range(len(at)):
        low, events = first[query], stop[query] - first[query]
        rates[query] = events / max(length[query], window)
        if events >= 2 * BIN_EVENTS:
            # Edge 0 is the record's start, edges 1 to `events` are the events, and the next is its end.
            gap = _passed(times, low, stop[query], at[query]) - low
            lowest, highest = max(0, gap - BIN_EVENTS + 1), min(gap, events + 1 - BIN_EVENTS)
            total = 0.0
            for edge in range(lowest, highest + 1):
                begins = times[low + edge - 1] if edge > 0 else 0.0
                ends = times[low + edge + BIN_EVENTS - 1] if edge + BIN_EVENTS <= events else length[query]
                total += BIN_EVENTS / (ends - begins)
            rates[query] = total / (highest - lowest + 1)
    return rates


@kernel
def drug_use(times: Array, until: Array, first: Array, stop: Array, at: Array) -> Array:
    """1 where a course covers `at`, else 0. `until` is the latest end of any course begun so far."""
    used = np.empty(len(at))
    for query in range(len(at)):
        latest = _passed(times, first[query], stop[query], at[query]) - 1
        used[query] = 1.0 if latest >= first[query] and until[latest] >= at[query] else 0.0
    return used
