"""The C interface, from a numba loop and from a Cython module built outside the package."""

import ctypes
import importlib
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, random_normal

import energyscore as es

# The statuses of capi.pxd.
OK, BAD_ARGUMENT, INVALID_COVARIANCE, TOO_FEW_MEMBERS = 0, -1, 1, 64

INT, INDEX, SIZE, POINTER = ctypes.c_int, ctypes.c_ssize_t, ctypes.c_size_t, ctypes.c_void_p
SIGNATURES = {
    "workspace_size": (SIZE, INDEX, INDEX),
    "workspace_init": (INT, POINTER, SIZE, ctypes.c_double),
    "es_normal": (INT, INDEX, INDEX, *[POINTER] * 6),
    "norm_moment": (INT, INDEX, INDEX, *[POINTER] * 5),
    "es_ensemble": (INT, INDEX, INDEX, INDEX, POINTER, POINTER, INT, POINTER, POINTER),
}


def exported(name):
    address = pytest.importorskip("numba.extending").get_cython_function_address
    return ctypes.CFUNCTYPE(*SIGNATURES[name])(address("energyscore.capi", name))


def call(name, *arguments):
    return exported(name)(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments))


def new_workspace(dim, members=0, power=1.0):
    workspace = np.empty(call("workspace_size", dim, members), np.uint8)
    assert call("workspace_init", workspace, workspace.size, power) == OK
    return workspace


@pytest.fixture(scope="module")
def numba_loop():
    numba = pytest.importorskip("numba")
    size_of, init, es_normal, norm_moment, es_ensemble = map(exported, SIGNATURES)

    @numba.njit(nogil=True)
    def score_all(obs, mean, cov, fct, power):
        cases, members, dim = fct.shape
        size = max(size_of(dim, 0), size_of(dim, members))
        workspace, out = np.empty(size, np.uint8), np.empty((3, cases))
        status = init(workspace.ctypes, size, power)
        for i in range(cases):
            y, m, c, work = obs[i].ctypes, mean[i].ctypes, cov[i].ctypes, workspace.ctypes
            status |= es_normal(1, dim, y, m, c, out[0, i:].ctypes, 0, work)
            status |= norm_moment(1, dim, m, c, out[1, i:].ctypes, 0, work)
            status |= es_ensemble(1, members, dim, y, fct[i].ctypes, 1, out[2, i:].ctypes, work)
        if status & INVALID_COVARIANCE:
            raise ValueError("invalid covariance")
        return out

    return score_all


@pytest.fixture(scope="module")
def cython_loop(tmp_path_factory):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    installed = Path(sysconfig.get_path("platlib")).resolve()
    if not Path(es.__file__).resolve().is_relative_to(installed):
        pytest.skip("Cython finds capi.pxd only in a regular install, not an editable one")
    folder = tmp_path_factory.mktemp("downstream")
    shutil.copy(Path(__file__).parent / "downstream" / "outside.pyx", folder)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "--inplace", "outside.pyx"]
    subprocess.run(build, cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("outside").score_all


@pytest.fixture(params=["numba", "cython"])
def score_all(request):
    return request.getfixturevalue(f"{request.param}_loop")


@pytest.mark.parametrize("power", [1.0, 0.6])
@pytest.mark.parametrize("d", [1, 3, 10, 70])
def test_a_compiled_loop_gives_the_scores_of_the_batch_call(rng, score_all, d, power):
    obs, mean, cov = random_normal(rng, d, (11,))
    fct = rng.normal(size=(11, 13, d))
    expected = [
        es.es_normal(obs, mean, cov, power=power),
        es.norm_moment(mean, cov, power=power),
        es.es_ensemble(obs, fct, estimator="fair", power=power),
    ]
    assert_close(score_all(obs, mean, cov, fct, power), expected, 1e-13)


def test_a_compiled_loop_sees_an_invalid_covariance(rng, score_all):
    obs, mean, cov = random_normal(rng, 3, (2,))
    with pytest.raises(ValueError, match="invalid covariance"):
        score_all(obs, mean, -cov, cov, 1.0)


@pytest.mark.parametrize("d", [1, 2, 9, 40, 130])
def test_many_cases_in_one_call_stay_inside_the_workspace(rng, d):
    obs, mean, cov = random_normal(rng, d, (19,))
    fct, (value, error) = rng.normal(size=(19, 37, d)), np.empty((2, 19))
    for members, name, arguments, expected in [
        (0, "es_normal", (d, obs, mean, cov, value, error), es.es_normal(obs, mean, cov)),
        (0, "norm_moment", (d, mean, cov, value, error), es.norm_moment(mean, cov)),
        (37, "es_ensemble", (37, d, obs, fct, 0, value), es.es_ensemble(obs, fct)),
    ]:
        size = call("workspace_size", d, members)
        guarded = np.full(8 + size + 4096, 0xAB, np.uint8)
        assert call("workspace_init", guarded[8:], size, 1.0) == OK
        assert call(name, 19, *arguments, guarded[8:]) == OK
        assert_close(value, expected, 1e-13)
        assert (guarded[:8] == 0xAB).all() and (guarded[8 + size :] == 0xAB).all()
    assert ((error > 0) & (error < 1e-8)).all()


def test_a_workspace_serves_every_smaller_size():
    gaussian = [call("workspace_size", dim, 0) for dim in range(1, 300)]
    ensemble = [[call("workspace_size", d, m) for d in range(1, 40)] for m in range(1, 80)]
    assert (np.diff(gaussian) >= 0).all()
    assert (np.diff(ensemble, axis=0) >= 0).all() and (np.diff(ensemble, axis=1) >= 0).all()


def test_a_singular_covariance_with_rounding_noise():
    obs, mean, value = np.array([1.0, -1.0]), np.zeros(2), np.empty(1)
    cov = np.ones((2, 2)) - 1e-13 * np.eye(2)
    assert call("es_normal", 1, 2, obs, mean, cov, value, None, new_workspace(2)) == OK
    assert_close(value[0], 1.11771127637518, 1e-12)


def test_statuses(rng):
    (obs, mean, cov), value = random_normal(rng, 60), np.zeros(1)
    workspace = new_workspace(2)
    assert call("workspace_size", 0, 0) == call("workspace_size", 2, -1) == 0
    assert call("es_normal", 1, 60, obs, mean, cov, value, None, workspace) == BAD_ARGUMENT
    assert call("es_normal", -1, 2, obs, mean, cov, value, None, workspace) == BAD_ARGUMENT
    assert call("es_normal", 1, 2, obs, mean, cov, value, None, None) == BAD_ARGUMENT
    assert call("workspace_init", workspace, workspace.size, 2.0) == BAD_ARGUMENT
    assert call("norm_moment", 1, 1, mean, cov, value, None, workspace) == BAD_ARGUMENT
    assert value[0] == 0
    assert call("es_ensemble", 1, 1, 2, obs, mean, 1, value, new_workspace(2, 1)) == TOO_FEW_MEMBERS
    assert np.isnan(value[0])
