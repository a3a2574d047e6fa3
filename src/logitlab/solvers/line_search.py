"""How far to go along a step."""

import math
from collections.abc import Callable


def step_length(fall: Callable[[float], float], gain: float, rounding: float, tries: int) -> float:
    """A share of the step at which the objective really falls, or 0 if none is found.

    `fall` says how far it falls at a share, and `gain` is what the whole step promises.
    """
    length, too_long, best, best_fall = 1.0, 0.0, 0.0, 0.0
    for _ in range(tries):
        if length * gain <= rounding:
            break
        if (found := fall(length)) > max(2e-4 * length * gain, best_fall):
            best, best_fall = length, found
            # A shortened step that met no new curvature has not found what stopped the long one.
            if not too_long or found < 0.9 * gain * length * (2 - length):
                break
        else:
            too_long = length
        if not best:
            vertex = (
                length * gain / (2 * length * gain - found)
            )  # of the parabola through both ends
            length *= min(vertex, 0.5) if vertex > 0.05 else 0.05
        elif too_long < 1.2 * best:
            break
        else:
            length = math.sqrt(best * too_long)
    return best
