"""`RESEED=3 pytest -p tests.reseeding` runs the tests on other random numbers.

Only seeds that the tests give are changed, and equal seeds stay equal. A test that then fails
was passing by luck.
"""

import os
import sys

import numpy as np

_default_rng, _SHIFT = np.random.default_rng, int(os.environ.get("RESEED", 0))


def default_rng(seed=None):
    caller = sys._getframe(1).f_globals["__name__"]
    if _SHIFT and caller.startswith("tests.") and isinstance(seed, int | np.integer):
        seed = [int(seed), _SHIFT]
    return _default_rng(seed)


def pytest_configure():
    np.random.default_rng = default_rng
