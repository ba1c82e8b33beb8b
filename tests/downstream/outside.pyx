"""What another package would write: the scores called one case at a time, without the GIL."""

from energyscore cimport capi

import numpy as np


cdef double[::1] new_workspace(Py_ssize_t dim, Py_ssize_t members, double power):
    cdef size_t size = capi.workspace_size(dim, members)
    cdef double[::1] workspace = np.empty(size // sizeof(double) + 1)
    if capi.workspace_init(&workspace[0], size, power) != capi.ES_OK:
        raise ValueError("bad size or power")
    return workspace


def score_all(
    const double[:, ::1] obs,
    const double[:, ::1] mean,
    const double[:, :, ::1] cov,
    const double[:, :, ::1] fct,
    double power,
):
    """Rows of Gaussian scores, norm moments and fair ensemble scores."""
    cdef Py_ssize_t i, dim = obs.shape[1], members = fct.shape[1]
    cdef double[::1] gaussian = new_workspace(dim, 0, power)
    cdef double[::1] ensemble = new_workspace(dim, members, power)
    cdef double[:, ::1] out = np.empty((3, obs.shape[0]))
    cdef int status = capi.ES_OK
    with nogil:
        for i in range(obs.shape[0]):
            status |= capi.es_normal(
                1, dim, &obs[i, 0], &mean[i, 0], &cov[i, 0, 0], &out[0, i], NULL, &gaussian[0]
            )
            status |= capi.norm_moment(
                1, dim, &mean[i, 0], &cov[i, 0, 0], &out[1, i], NULL, &gaussian[0]
            )
            status |= capi.es_ensemble(
                1, members, dim, &obs[i, 0], &fct[i, 0, 0], True, &out[2, i], &ensemble[0]
            )
    if status & capi.ES_INVALID_COVARIANCE:
        raise ValueError("invalid covariance")
    return np.asarray(out)
