"""Diagonal and low-rank covariances on their way in: checked and scaled."""

from libc.math cimport INFINITY, fabs

from .cholesky cimport LowRank, evaluate_low_rank, gram_levels, triangle
from .elementary cimport unit_of, unit_of_variance
from .jobs cimport INVALID, LOW_RANK, GaussianJob, refuse, row
from .laplace cimport Diagonal, evaluate_diagonal
from .moment cimport Normals, start_normals
from .shifts cimport load_shift
from .simd cimport (
    LANES, at, carve, lane_max, lane_min, lane_sum, lanes, load, splat, vec, vectors_for, vmax,
    vmin, zero,
)


cdef enum:
    # Beyond this dimension, one case keeps the processor busy on its own.
    GROUP_LIMIT = 256


cdef struct Structured:
    # Up to LANES diagonal cases, or one of low rank.
    Normals normals
    Diagonal[LANES] diagonals
    LowRank low_rank


cdef inline int load_variances(
    const double* source, Py_ssize_t dim, double also, double* var, Normals* normals, int lane
) noexcept nogil:
    """Copy variances in a unit that is safe for them and for the standard deviation `also`."""
    cdef Py_ssize_t whole = dim - dim % LANES
    cdef vec lows = splat(INFINITY)
    cdef vec highs = zero()
    cdef vec sums = zero()
    cdef vec part
    cdef Py_ssize_t k
    for k from 0 <= k < whole by LANES:
        part = load(source + k)
        (<vec*> (var + k))[0] = part
        lows = vmin(lows, part)
        highs = vmax(highs, part)
        sums = sums + part
    cdef double lowest = lane_min(lows)
    cdef double highest = lane_max(highs)
    cdef double trace = lane_sum(sums)
    for k in range(whole, dim):
        var[k] = source[k]
        lowest = min(lowest, source[k])
        highest = max(highest, source[k])
        trace += source[k]
    if trace == trace and (lowest < 0 or highest == INFINITY or also == INFINITY):
        return INVALID
    cdef double unit = unit_of_variance(highest) if also * also <= highest and highest else (
        unit_of(also)
    )
    if unit != 1:
        trace = 0
        lowest = lowest / unit / unit
        for k in range(dim):
            var[k] = var[k] / unit / unit
            trace += var[k]
    lanes(&normals.cov_unit)[lane] = unit
    lanes(&normals.trace)[lane] = trace
    lanes(&normals.floor)[lane] = lowest
    return 0


cdef inline int structured_group(const GaussianJob* job) noexcept nogil:
    return LANES if job.form != LOW_RANK and job.dim <= GROUP_LIMIT else 1


cdef inline Py_ssize_t bordered_vectors(const GaussianJob* job) noexcept nogil:
    return vectors_for(job.dim * (job.rank + 1) + 4)


cdef inline Py_ssize_t structured_vectors(const GaussianJob* job) noexcept nogil:
    cdef Py_ssize_t vectors = 2 * vectors_for(job.dim) * structured_group(job)
    if job.form == LOW_RANK:
        vectors += bordered_vectors(job) + gram_levels(job.dim) * triangle(job.rank + 1) + job.rank
    return vectors


cdef inline void carve_structured(
    vec** free, const GaussianJob* job, Structured* group
) noexcept nogil:
    cdef Py_ssize_t k, width = vectors_for(job.dim)
    cdef double* entries
    cdef vec* packed
    cdef int lane
    start_normals(&group.normals, evaluate_diagonal, group.diagonals, job.dim)
    for lane in range(structured_group(job)):
        entries = lanes(carve(free, 2 * width))
        group.diagonals[lane] = Diagonal(job.dim, 1, entries, entries + width * LANES)
    if job.form != LOW_RANK:
        return
    entries = lanes(carve(free, bordered_vectors(job)))
    packed = carve(free, gram_levels(job.dim) * triangle(job.rank + 1))
    for k in range(4):
        entries[job.dim * (job.rank + 1) + k] = 0
    group.low_rank = LowRank(
        job.dim, job.rank, entries, group.diagonals[0].var, packed, carve(free, job.rank),
        job.batch.cancel,
    )
    start_normals(&group.normals, evaluate_low_rank, &group.low_rank, job.dim)
    group.normals.cancels = True


cdef inline void load_factor(const double* factor, Structured* group) noexcept nogil:
    cdef double* bordered = <double*> group.low_rank.bordered
    cdef Py_ssize_t i, a, rank = group.low_rank.rank
    cdef double rescale = 1 / at(group.normals.cov_unit, 0)
    cdef double entry, squares = 0
    for i in range(group.low_rank.dim):
        for a in range(rank):
            entry = factor[i * rank + a] * rescale
            bordered[i * (rank + 1) + a] = entry
            squares += entry * entry
        bordered[i * (rank + 1) + rank] = group.diagonals[0].shift[i]
    lanes(&group.normals.trace)[0] += squares


cdef inline int load_structured(
    GaussianJob* job, Py_ssize_t first, int live, Structured* group
) noexcept nogil:
    cdef const double* factor = row(&job.matrix, first)
    cdef const Diagonal* form
    cdef double largest = 0
    cdef Py_ssize_t i
    cdef int lane
    for i in range(job.dim * job.rank):
        largest = max(largest, fabs(factor[i]))
    for lane in range(live):
        form = &group.diagonals[lane]
        load_shift(job, first + lane, <double*> form.shift, &group.normals, lane)
        if load_variances(
            row(&job.var, first + lane), job.dim, largest, <double*> form.var, &group.normals, lane
        ):
            return refuse(&job.batch, first + lane)
    if job.form == LOW_RANK:
        load_factor(factor, group)
    return 0
