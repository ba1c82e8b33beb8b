"""The variogram score of an ensemble."""

from libc.math cimport NAN

from .elementary cimport vpow
from .energy cimport prepare
from .jobs cimport EnsembleJob, cancelled, row
from .members cimport Members, carve_members, member
from .simd cimport LANES, clear, lane_sum, lanes, load, transpose, vabs, vec, zero


cdef inline vec across_lanes(vec* sums) noexcept nogil:
    """Lane l of the result is the sum of the lanes of sums[l]."""
    cdef vec total = zero()
    cdef int lane
    transpose(sums)
    for lane in range(LANES):
        total = total + sums[lane]
    return total


cdef inline vec pair_scores(
    const EnsembleJob* job, const Members* members, const Py_ssize_t* first,
    const Py_ssize_t* second,
) noexcept nogil:
    """The squared misses of LANES pairs of coordinates."""
    cdef vec[LANES] sums, squares
    cdef vec observed, weights, miss
    cdef const double* values
    cdef Py_ssize_t start
    cdef int lane
    for lane in range(LANES):
        lanes(&observed)[lane] = members.obs[first[lane]] - members.obs[second[lane]]
    observed = vpow(vabs(observed), job.power)
    clear(sums, LANES)
    clear(squares, LANES)
    for start from 0 <= start < members.count by LANES:
        values = member(members, start)
        weights = load(members.weights + start)
        for lane in range(LANES):
            miss = vpow(
                vabs(load(values + 8 * first[lane]) - load(values + 8 * second[lane])), job.power
            ) - lanes(&observed)[lane]
            sums[lane] = sums[lane] + weights * miss
            squares[lane] = squares[lane] + weights * miss * miss
    miss = across_lanes(sums) * (1 / members.total)
    if not job.fair:
        return miss * miss
    # Take out the sampling variance of the members' mean.
    return miss * miss - (across_lanes(squares) * (1 / members.total) - miss * miss) * (
        members.total * members.total / members.pair_total - 1
    )


cdef inline double variogram_score(
    const EnsembleJob* job, const Members* members, const double* pair_weights
) noexcept nogil:
    cdef Py_ssize_t[LANES] first, second
    cdef vec weights = zero()
    cdef vec total = zero()
    cdef Py_ssize_t i, j, a, b
    cdef int lane, filled = 0
    for i in range(members.dim):
        if cancelled(job.batch.cancel):
            return NAN
        for j in range(i):
            first[filled] = i
            second[filled] = j
            a = members.kept[i]
            b = members.kept[j]
            lanes(&weights)[filled] = (
                pair_weights[a * job.dim + b] + pair_weights[b * job.dim + a] if pair_weights else 2
            )
            filled += lanes(&weights)[filled] != 0
            if filled == LANES:
                total = total + weights * pair_scores(job, members, first, second)
                filled = 0
    if filled:
        for lane in range(filled, LANES):
            first[lane] = second[lane] = 0
            lanes(&weights)[lane] = 0
        total = total + weights * pair_scores(job, members, first, second)
    return lane_sum(total)


cdef inline int variogram(EnsembleJob* job) noexcept nogil:
    cdef Members members = carve_members(job)
    cdef Py_ssize_t case
    cdef bint fresh
    cdef int status = 0
    for case in range(job.batch.cases):
        status |= prepare(job, case, &members, &fresh)
        row(&job.value, case)[0] = NAN if members.spoilt else variogram_score(
            job, &members, row(&job.pair_weights, case)
        )
    return status
