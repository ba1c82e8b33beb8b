"""Batch loops of the gradients of the exact scores."""

from libc.math cimport INFINITY

from .dense cimport Reduced, carve_reduced, in_lanes, load_reduced, reduced_vectors
from .derivatives cimport Problems, SlopeUnits, differentiate, find_null_space, slope_units
from .gathering cimport interleave, scatter, scatter_rows
from .gaussian cimport Scores, record
from .householder cimport padded_triangle, row_offset
from .jobs cimport (
    CANCELLED, DENSE, DIAGONAL, DIVERGED, FATAL, LOW_RANK, SINGULAR, SPECTRAL, GaussianJob,
    cancelled, row,
)
from .laplace cimport Diagonal
from .moment cimport weigh
from .reflections cimport restore_lanes, restore_rows
from .simd cimport (
    LANES, align, any_lane, at, clear, first_lanes, lanes, mask, one, select, splat, vec,
    vectors_for, zero,
)
from .slopes cimport (
    Slopes, accumulate_diagonal, accumulate_low_rank, accumulate_tridiagonal, matrix_scratch,
)
from .structured cimport (
    Structured, carve_structured, load_structured, structured_group, structured_vectors,
)


cdef extern from *:
    # Computed eigenvalues below this share of the largest are zeros.
    const double NULL_SHARE "(8 * 0x1p-52)"
    # Above this share of the trace, no rounding can make an eigenvalue one of those.
    const double REGULAR_SHARE "1e-13"


cdef inline int group_size(const GaussianJob* job) noexcept nogil:
    if job.form == DENSE:
        return LANES if in_lanes(job) else 1
    return structured_group(job)


cdef inline Py_ssize_t slope_vectors(const GaussianJob* job) noexcept nogil:
    return 2 * vectors_for(job.dim) + (
        0 if job.form == DIAGONAL
        else vectors_for(job.dim * job.rank) if job.form == LOW_RANK
        else padded_triangle(job.dim)
    )


cdef inline size_t gradient_workspace(const GaussianJob* job) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    cdef Py_ssize_t vectors = group_size(job) * slope_vectors(job) + job.rank
    vectors += reduced_vectors(dim) if job.form == DENSE else structured_vectors(job)
    if job.form == DENSE or job.form == SPECTRAL:
        vectors += matrix_scratch(dim)
    if job.form == DENSE and in_lanes(job):
        vectors += (dim + 1) * dim
    return vectors * sizeof(vec) + 64


cdef inline void carve_slopes(vec* free, const GaussianJob* job, Problems* problems) noexcept nogil:
    """They lie side by side, so that one loop clears them; the rest of the workspace is scratch."""
    cdef Py_ssize_t width = vectors_for(job.dim)
    cdef vec* scratch = free + group_size(job) * slope_vectors(job)
    cdef int lane
    problems.rules = job.rules
    problems.lowest = one()
    problems.decay = splat(INFINITY)
    for lane in range(group_size(job)):
        problems.slopes[lane] = Slopes(free, free + width, free + 2 * width, scratch)
        if job.form == DIAGONAL:
            problems.slopes[lane].by_matrix = NULL
        free += slope_vectors(job)


cdef inline void write_row(
    double* out, const vec* source, Py_ssize_t count, double factor
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        out[k] = lanes(source)[k] * factor


cdef inline void write_symmetric(
    double* out, const vec* triangle, Py_ssize_t dim, double factor
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(dim):
        write_row(out + i * dim, triangle + row_offset(i), i + 1, factor)
        for j in range(i):
            out[j * dim + i] = out[i * dim + j]


cdef inline void write_side_by_side(
    const GaussianJob* job, Py_ssize_t first, int live, const Reduced* group, const Slopes* slopes,
    const SlopeUnits* units,
) noexcept nogil:
    cdef Py_ssize_t k, dim = job.dim
    cdef vec* matrix = slopes.scratch
    cdef vec* border = matrix + dim * dim
    cdef const double* means[LANES]
    cdef const double* triangles[LANES]
    cdef int lane
    for lane in range(LANES):
        means[lane] = lanes(slopes[min(lane, live - 1)].by_mean)
        triangles[lane] = lanes(slopes[min(lane, live - 1)].by_matrix)
    interleave(border, means, 0, dim)
    for k in range(dim):
        interleave(matrix + k * dim, triangles, row_offset(k) * LANES, k + 1)
        border[k] = border[k] * units.mean
    restore_lanes(matrix, group.matrix, &group.band, units.cov, group.scratch)
    scatter_rows(&job.by_matrix, first, live, matrix, dim * dim)
    scatter_rows(&job.by_mean, first, live, border, dim)


cdef inline int differentiate_dense(GaussianJob* job, vec* free) noexcept nogil:
    """In the tridiagonal basis. Matrices that may be singular are left to the caller."""
    cdef Py_ssize_t first, size = group_size(job)
    cdef Reduced group
    cdef Scores scores
    cdef Problems problems
    cdef const Slopes* slopes = problems.slopes
    cdef SlopeUnits units
    cdef mask finite, regular
    cdef int live, status = 0
    carve_reduced(&free, job.dim, &group)
    carve_slopes(free, job, &problems)
    problems.accumulate = accumulate_tridiagonal
    for first from 0 <= first < job.batch.cases by size:
        live = min(size, job.batch.cases - first)
        status |= load_reduced(job, first, live, &group)
        if status & FATAL:
            break
        status |= record(job, first, live, &group.normals, &scores)
        finite = first_lanes(live) & (scores.value < INFINITY)
        regular = finite & (group.normals.floor > group.normals.trace * REGULAR_SHARE)
        status |= SINGULAR * any_lane(finite & ~regular)
        scatter(&job.nullity, first, live, select(finite & ~regular, one(), zero()))

        weigh(&problems.f, &group.normals, &scores.blend)
        problems.lowest = problems.f.cov_weight * group.normals.floor
        clear(slopes.by_mean, live * slope_vectors(job))
        differentiate(&problems, regular & (scores.value > 0.0))
        units = slope_units(&problems.f, scores.value, job.rules.power)
        if in_lanes(job):
            write_side_by_side(job, first, live, &group, slopes, &units)
            continue
        restore_rows(
            slopes.by_matrix, slopes.by_mean, group.matrix, &group.band, group.scratch,
            job.batch.cancel,
        )
        write_row(row(&job.by_mean, first), slopes.by_mean, job.dim, at(units.mean, 0))
        write_symmetric(row(&job.by_matrix, first), slopes.by_matrix, job.dim, at(units.cov, 0))
    return status


cdef inline void complete_matrix(
    const Slopes* slopes, const Diagonal* form, bint diverged
) noexcept nogil:
    """Put in the diagonal, and leave out a divergent block between null directions."""
    cdef double* entries
    cdef Py_ssize_t i, j
    for i in range(form.dim):
        entries = lanes(slopes.by_matrix + row_offset(i))
        entries[i] = lanes(slopes.by_var)[i]
        for j in range(i + 1 if diverged and form.var[i] == 0 else 0):
            if form.var[j] == 0:
                entries[j] = 0


cdef inline int differentiate_structured(GaussianJob* job, vec* free) noexcept nogil:
    cdef Py_ssize_t first, case, nullity, dim = job.dim, size = group_size(job)
    cdef Structured group
    cdef Scores scores
    cdef Problems problems
    cdef const Slopes* slopes
    cdef SlopeUnits units
    cdef int lane, live, status = 0
    carve_structured(&free, job, &group)
    carve_slopes(free, job, &problems)
    problems.accumulate = accumulate_low_rank if job.form == LOW_RANK else accumulate_diagonal
    for first from 0 <= first < job.batch.cases by size:
        live = min(size, job.batch.cases - first)
        status |= CANCELLED if cancelled(job.batch.cancel) else load_structured(
            job, first, live, &group
        )
        if status & FATAL:
            break
        status |= record(job, first, live, &group.normals, &scores)

        weigh(&problems.f, &group.normals, &scores.blend)
        for lane in range(live):
            nullity = find_null_space(
                &problems, lane, &group.diagonals[lane], job.rank,
                NULL_SHARE if job.form == SPECTRAL else 0, job.rules.power,
            )
            if not (at(problems.decay, lane) <= 0 and at(scores.value, lane) < INFINITY):
                nullity = 0
            row(&job.nullity, first + lane)[0] = nullity
            status |= DIVERGED * (nullity > 0)
        clear(problems.slopes[0].by_mean, live * slope_vectors(job))
        differentiate(
            &problems, first_lanes(live) & (scores.value > 0.0) & (scores.value < INFINITY)
        )

        units = slope_units(&problems.f, scores.value, job.rules.power)
        for lane in range(live):
            case, slopes = first + lane, &problems.slopes[lane]
            write_row(row(&job.by_mean, case), slopes.by_mean, dim, at(units.mean, lane))
            if job.form == SPECTRAL:
                complete_matrix(slopes, &group.diagonals[lane], at(problems.decay, lane) <= 0)
                write_symmetric(
                    row(&job.by_matrix, case), slopes.by_matrix, dim, at(units.cov, lane)
                )
                continue
            write_row(row(&job.by_var, case), slopes.by_var, dim, at(units.cov, lane))
            write_row(
                row(&job.by_matrix, case), slopes.by_matrix, dim * job.rank, at(units.factor, lane)
            )
    return status


cdef inline int gradient(GaussianJob* job) noexcept nogil:
    """Values and gradients, for every form but DENSE_CHOLESKY."""
    cdef vec* free = align(job.batch.workspace)
    if job.form == DENSE:
        return differentiate_dense(job, free)
    return differentiate_structured(job, free)
