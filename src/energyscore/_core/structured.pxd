"""Diagonal, spectral and low-rank covariances on their way in: checked and scaled."""

from libc.math cimport INFINITY, fabs

from .cholesky cimport LowRank, evaluate_low_rank, gram_levels, triangle
from .distance cimport difference_norm
from .elementary cimport unit_of, unit_of_variance
from .jobs cimport INVALID, GaussianJob, row
from .laplace cimport Diagonal, evaluate_diagonal
from .moment cimport Normal
from .simd cimport (
    LANES, carve, lane_max, lane_min, lane_sum, lanes, load, splat, vec, vectors_for, vmax, vmin,
    zero,
)


cdef inline void load_shift(
    const GaussianJob* job, Py_ssize_t case, double* shift, Normal* normal
) noexcept nogil:
    """mean - obs, in a safe unit."""
    cdef const double* mean = row(&job.mean, case)
    cdef const double* obs = row(&job.obs, case)
    cdef Py_ssize_t dim = job.dim
    normal.shift_squared = difference_norm(mean, obs, dim, &normal.shift_unit)
    cdef double rescale = 1 if normal.shift_unit == 1 else 1 / normal.shift_unit
    cdef Py_ssize_t k
    for k in range(dim):
        shift[k] = (mean[k] - obs[k]) * rescale


cdef inline int load_variances(
    const double* source, Py_ssize_t dim, double also, double* var, Normal* normal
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
    normal.dim = dim
    normal.cov_unit = unit
    normal.trace = trace
    normal.floor = lowest
    normal.shared = normal.cancels = False
    return 0


cdef inline int load_diagonal(
    const GaussianJob* job, Py_ssize_t case, Diagonal* form, Normal* normal
) noexcept nogil:
    normal.evaluate = evaluate_diagonal
    normal.form = form
    load_shift(job, case, <double*> form.shift, normal)
    return load_variances(row(&job.var, case), job.dim, 0, <double*> form.var, normal)


cdef inline Diagonal carve_diagonal(vec** free, Py_ssize_t dim) noexcept nogil:
    cdef vec* var = carve(free, vectors_for(dim))
    cdef vec* shift = carve(free, vectors_for(dim))
    var[vectors_for(dim) - 1] = shift[vectors_for(dim) - 1] = zero()
    return Diagonal(dim, 1, lanes(var), lanes(shift))


cdef inline Py_ssize_t bordered_vectors(Py_ssize_t dim, Py_ssize_t rank) noexcept nogil:
    return vectors_for(dim * (rank + 1) + 4)


cdef inline Py_ssize_t low_rank_vectors(Py_ssize_t dim, Py_ssize_t rank) noexcept nogil:
    return bordered_vectors(dim, rank) + gram_levels(dim) * triangle(rank + 1) + rank


cdef inline LowRank carve_low_rank(
    vec** free, const GaussianJob* job, const Diagonal* diagonal
) noexcept nogil:
    cdef double* bordered = lanes(carve(free, bordered_vectors(job.dim, job.rank)))
    cdef vec* packed = carve(free, gram_levels(job.dim) * triangle(job.rank + 1))
    cdef Py_ssize_t k
    for k in range(4):
        bordered[job.dim * (job.rank + 1) + k] = 0
    return LowRank(
        job.dim, job.rank, bordered, diagonal.var, packed, carve(free, job.rank), job.batch.cancel
    )


cdef inline int load_low_rank(
    const GaussianJob* job, Py_ssize_t case, Diagonal* diagonal, LowRank* form, Normal* normal
) noexcept nogil:
    cdef const double* factor = row(&job.matrix, case)
    cdef double* bordered = <double*> form.bordered
    cdef Py_ssize_t rank = job.rank
    cdef double largest = 0
    cdef double squares = 0
    cdef double entry
    cdef Py_ssize_t i, a
    for i in range(job.dim * rank):
        largest = max(largest, fabs(factor[i]))
    load_shift(job, case, <double*> diagonal.shift, normal)
    if load_variances(row(&job.var, case), job.dim, largest, <double*> form.var, normal):
        return INVALID
    cdef double rescale = 1 / normal.cov_unit
    for i in range(job.dim):
        for a in range(rank):
            entry = factor[i * rank + a] * rescale
            bordered[i * (rank + 1) + a] = entry
            squares += entry * entry
        bordered[i * (rank + 1) + rank] = diagonal.shift[i]
    normal.trace += squares
    normal.evaluate = evaluate_low_rank
    normal.form = form
    normal.cancels = True
    return 0
