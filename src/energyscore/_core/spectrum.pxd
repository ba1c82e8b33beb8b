"""Eigendecompositions of small covariances, one in each lane."""

from .gathering cimport locate, next_group, scatter_rows
from .householder cimport Band, carve_band, reduce_lanes
from .jobs cimport SpectrumJob, refuse
from .matrices cimport Intake, check_intake, clip, load_lanes
from .reflections cimport form_basis
from .simd cimport LANES, align, carve, clear, first_lanes, lowest_bit, vec
from .tridiagonal cimport diagonalise


cdef inline size_t spectrum_workspace(const SpectrumJob* job) noexcept nogil:
    return sizeof(vec) * (2 * job.dim * job.dim + 7 * job.dim + 2) + 64


cdef inline int spectrum(SpectrumJob* job) noexcept nogil:
    """Eigenvalues, with their signs, and eigenvectors as rows."""
    cdef Py_ssize_t first, k, dim = job.dim
    cdef vec* free = align(job.batch.workspace)
    cdef vec* matrix = carve(&free, (dim + 1) * dim)
    cdef vec* basis = carve(&free, dim * dim)
    cdef Band band = carve_band(&free, dim)
    cdef Intake intake
    cdef int live, invalid, status = 0
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        locate(intake.source, &job.matrix, first, live)
        load_lanes(&intake, dim, matrix)
        invalid = check_intake(&intake, dim, &job.tolerance)
        clear(matrix + dim * dim, dim)
        reduce_lanes(matrix, &band, free, next_group(&job.matrix, &job.batch, first))
        form_basis(matrix, &band, basis)
        diagonalise(&band, basis, dim, job.batch.cancel)
        scatter_rows(&job.vectors, first, live, basis, dim * dim)
        for k in range(dim):
            free[k] = band.diagonal[k] * intake.unit * intake.unit + intake.trace * 0.0
        scatter_rows(&job.values, first, live, free, dim)
        invalid |= clip(band.diagonal, dim, &intake, first_lanes(live), &job.tolerance, &status)
        if invalid:
            return refuse(&job.batch, first + lowest_bit(invalid))
    return status
