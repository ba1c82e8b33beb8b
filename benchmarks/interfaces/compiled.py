"""The C interface, called from a numba loop."""

import ctypes
import math
from functools import cache, partial

import numpy as np

import energyscore as es

from .. import data
from ..harness import Race, Row, Table, side

INDEX, POINTER = ctypes.c_ssize_t, ctypes.c_void_p


def exported(name, result, *arguments):
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("energyscore.capi", name)
    return ctypes.CFUNCTYPE(result, *arguments)(address)


def workspace(dim, members=0):
    size = exported("workspace_size", ctypes.c_size_t, INDEX, INDEX)(dim, members)
    memory = np.empty(size // 8 + 1)
    init = exported("workspace_init", ctypes.c_int, POINTER, ctypes.c_size_t, ctypes.c_double)
    if status := init(memory.ctypes.data, size, 1.0):
        raise RuntimeError(f"workspace_init returned status {status}")
    return memory


@cache
def loops():
    """Compile a loop for each score, which passes `step` cases a call."""
    from numba import njit

    normal = exported("es_normal", ctypes.c_int, INDEX, INDEX, *[POINTER] * 6)
    moment = exported("norm_moment", ctypes.c_int, INDEX, INDEX, *[POINTER] * 5)
    members = exported(
        "es_ensemble", ctypes.c_int, *[INDEX] * 3, POINTER, POINTER, ctypes.c_int, POINTER, POINTER
    )

    @njit
    def at(array, case):
        return array.ctypes.data + np.uint64(case * array.strides[0])

    @njit
    def es_normal(step, work, obs, mean, cov):
        (n, d), out = obs.shape, np.full(len(obs), np.nan)
        for i in range(0, n, step):
            normal(step, d, at(obs, i), at(mean, i), at(cov, i), at(out, i), 0, at(work, 0))
        return out

    @njit
    def norm_moment(step, work, mean, cov):
        (n, d), out = mean.shape, np.full(len(mean), np.nan)
        for i in range(0, n, step):
            moment(step, d, at(mean, i), at(cov, i), at(out, i), 0, at(work, 0))
        return out

    @njit
    def es_ensemble(step, work, obs, fct):
        (n, m, d), out = fct.shape, np.full(len(obs), np.nan)
        for i in range(0, n, step):
            members(step, m, d, at(obs, i), at(fct, i), 0, at(out, i), at(work, 0))
        return out

    return {loop.__name__: loop for loop in (es_normal, norm_moment, es_ensemble)}


def from_numba(n, name, d, members, step):
    case = data.ensemble(n, members, d) if members else data.gaussian(n, d)
    case = case[name == "norm_moment" :]
    ours = partial(loops()[name], math.gcd(step or n, n), workspace(d, members), *case)
    batch = side(partial(getattr(es, name), workers=1), *case)
    return Race(ours, {"Python batch call": batch}, rtol=1e-13)


TABLES = [
    Table(
        "Compiled callers",
        "`energyscore.capi` from a numba `njit` loop, with a workspace made beforehand.",
        [
            Row(
                f"{name}, {f'M = {members}, ' * bool(members)}d = {d}, {calls}",
                partial(from_numba, name=name, d=d, members=members, step=step),
                n,
                costs=1.5,
            )
            for name, d, members, n in [
                ("es_normal", 3, 0, 20_000),
                ("es_normal", 10, 0, 4_000),
                ("es_normal", 50, 0, 256),
                ("norm_moment", 10, 0, 4_000),
                ("es_ensemble", 3, 10, 20_000),
                ("es_ensemble", 10, 50, 2_000),
            ]
            for calls, step in {"one case a call": 1, "eight a call": 8, "all in one": None}.items()
        ],
        needs=("numba",),
    )
]
