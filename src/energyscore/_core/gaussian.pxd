"""Batch loops of the exact scores: load a group of cases in their form, and integrate."""

from .cholesky cimport Dense, evaluate_dense, triangle
from .dense cimport Reduced, carve_reduced, load_reduced, reduced_vectors
from .gathering cimport gather, scatter
from .jobs cimport (
    CANCELLED, DENSE, DENSE_CHOLESKY, FATAL, NOT_CONVERGED, SPECTRAL, GaussianJob, cancelled, row,
)
from .matrices cimport matrix_unit
from .moment cimport Blends, Normals, moment, start_normals
from .quadrature cimport Estimate
from .shared cimport Shared, carve_shared, load_shared, run_length, shared_vectors
from .shifts cimport load_shift
from .simd cimport LANES, align, at, carve, first_lanes, lanes, splat, vec, vectors_for, zero
from .structured cimport (
    Structured, carve_structured, load_structured, structured_group, structured_vectors,
)


cdef struct Scores:
    Blends blend
    vec value


cdef inline int record(
    const GaussianJob* job, Py_ssize_t first, int live, const Normals* normals, Scores* out
) noexcept nogil:
    gather(&out.blend.central, &job.terms, first, live, 0, 3)
    cdef Estimate estimate = moment(job.rules, normals, &out.blend, first_lanes(live), job.rtol)
    out.value = estimate.value
    scatter(&job.value, first, live, estimate.value)
    if job.error.data:
        scatter(&job.error, first, live, estimate.error)
        scatter(&job.evaluations, first, live, estimate.evaluations)
    return 0 if estimate.converged else NOT_CONVERGED


cdef inline int score_dense(GaussianJob* job, vec* free) noexcept nogil:
    cdef Reduced group
    cdef Scores scores
    cdef Py_ssize_t first
    cdef int live, status = 0
    carve_reduced(&free, job.dim, &group)
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        status |= load_reduced(job, first, live, &group)
        if status & FATAL:
            break
        status |= record(job, first, live, &group.normals, &scores)
    return status


cdef inline int score_by_cholesky(GaussianJob* job, vec* free) noexcept nogil:
    """The independent route. Its caller has checked, symmetrised and clipped the matrices."""
    cdef Py_ssize_t case, k, dim = job.dim
    cdef Dense dense
    cdef Normals normals
    cdef Scores scores
    cdef double unit, trace
    cdef int status = 0
    start_normals(&normals, evaluate_dense, &dense, dim)
    normals.floor = zero()
    normals.cancels = True
    dense.dim = dim
    dense.shift = lanes(carve(&free, vectors_for(dim)))
    dense.inverse_root = carve(&free, dim)
    dense.packed = free
    dense.cancel = job.batch.cancel
    for case in range(job.batch.cases):
        dense.matrix = row(&job.matrix, case)
        unit = matrix_unit(dense.matrix, dim)
        dense.rescale = 1 / (unit * unit)
        trace = 0
        for k in range(dim):
            trace += dense.matrix[k * (dim + 1)] * dense.rescale
        normals.cov_unit = splat(unit)
        normals.trace = splat(trace)
        load_shift(job, case, <double*> dense.shift, &normals, 0)
        dense.shift_squared = at(normals.shift_squared, 0)
        status |= record(job, case, 1, &normals, &scores)
    return status


cdef inline int score_shared(GaussianJob* job, vec* free) noexcept nogil:
    cdef Shared group
    cdef Scores scores
    cdef Py_ssize_t first = 0
    cdef int live, status = 0
    carve_shared(&free, job.dim, &group)
    while first < job.batch.cases:
        live = run_length(job, first)
        status |= CANCELLED if cancelled(job.batch.cancel) else load_shared(
            job, first, live, &group
        )
        if status & FATAL:
            break
        status |= record(job, first, live, &group.normals, &scores)
        first += live
    return status


cdef inline int score_structured(GaussianJob* job, vec* free) noexcept nogil:
    cdef Structured group
    cdef Scores scores
    cdef Py_ssize_t first, size = structured_group(job)
    cdef int live, status = 0
    carve_structured(&free, job, &group)
    for first from 0 <= first < job.batch.cases by size:
        live = min(size, job.batch.cases - first)
        status |= load_structured(job, first, live, &group)
        if status & FATAL:
            break
        status |= record(job, first, live, &group.normals, &scores)
    return status


cdef inline size_t gaussian_workspace(const GaussianJob* job) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    return 64 + sizeof(vec) * (
        reduced_vectors(dim) if job.form == DENSE
        else triangle(dim + 1) + 2 * dim if job.form == DENSE_CHOLESKY
        else shared_vectors(dim) if job.form == SPECTRAL
        else structured_vectors(job)
    )


cdef inline int gaussian(GaussianJob* job) noexcept nogil:
    cdef vec* free = align(job.batch.workspace)
    if job.form == DENSE:
        return score_dense(job, free)
    if job.form == DENSE_CHOLESKY:
        return score_by_cholesky(job, free)
    if job.form == SPECTRAL:
        return score_shared(job, free)
    return score_structured(job, free)
