"""The energy score from a sample of pairs, with its standard error.

The members stand in a ring in random order, and each is paired with its next few neighbours. So
no member meets itself, every pair is equally likely, and every member counts equally often.
"""

from libc.math cimport NAN, sqrt

from .elementary cimport power_of, vpow
from .energy cimport Sum, add, infinite_score, prepare, squares_to_obs
from .jobs cimport EnsembleJob, cancelled, row
from .members cimport Members, carve_members, member, normalise, padded
from .simd cimport lanes, vec, vectors_for


cdef inline Py_ssize_t around(Py_ssize_t i, Py_ssize_t count) noexcept nogil:
    return i - count if i >= count else i


cdef inline double ring_distances(
    const EnsembleJob* job, const Members* members, Py_ssize_t partners, double* distances
) noexcept nogil:
    """Fill in the distance to each partner, and return their weighted mean: the pair term."""
    cdef Py_ssize_t count = members.count
    cdef Sum total = Sum(0, 0)
    cdef double* one
    cdef double* other
    cdef double* line
    cdef double square
    cdef Py_ssize_t step, i, k
    for step in range(1, partners + 1):
        if cancelled(job.batch.cancel):
            return NAN
        line = distances + (step - 1) * padded(count)
        for i in range(padded(count)):
            one = member(members, i)
            other = member(members, around(i + step, count)) if i < count else one
            square = 0
            for k in range(0, 8 * members.dim, 8):
                square += (one[k] - other[k]) * (one[k] - other[k])
            line[i] = square
        for i in range(vectors_for(count)):
            (<vec*> line)[i] = vpow((<vec*> line)[i], job.power / 2)
        for i in range(count):
            add(&total, line[i] * members.weights[i] * members.weights[around(i + step, count)])
    return total.high * (count - 1) / (partners * members.pair_total)


cdef inline double standard_error(
    const Members* members, Py_ssize_t partners, const double* to_obs, const double* distances,
    double obs_mean, double pair_mean, double* by_member,
) noexcept nogil:
    """The estimate is a sum over pairs, and two pairs are correlated if they share a member."""
    cdef Py_ssize_t count = members.count
    cdef const double* weights = members.weights
    cdef double obs_weight = 1 / (2 * partners * members.total)
    cdef double pair_weight = (count - 1) / (2 * partners * members.pair_total)
    cdef double by_pair = 0
    cdef double shared = 0
    cdef double part
    cdef Py_ssize_t step, i, j
    if count < 3:
        return NAN
    for i in range(count):
        by_member[i] = 0
    for step in range(1, partners + 1):
        for i in range(count):
            j = around(i + step, count)
            part = obs_weight * (
                weights[i] * (to_obs[i] - obs_mean) + weights[j] * (to_obs[j] - obs_mean)
            ) - pair_weight * weights[i] * weights[j] * (
                distances[(step - 1) * padded(count) + i] - pair_mean
            )
            by_pair += part * part
            by_member[i] += part
            by_member[j] += part
    for i in range(count):
        shared += by_member[i] * by_member[i]
    return sqrt(max(shared - by_pair, by_pair) * count / (count - 2))


cdef inline int sampled(EnsembleJob* job) noexcept nogil:
    cdef Members members = carve_members(job)
    cdef double* to_obs = lanes(members.spare)
    cdef double* by_member = to_obs + padded(job.members)
    cdef double* distances = by_member + padded(job.members)
    cdef Sum total
    cdef double units, obs_mean, pair_mean = 0
    cdef Py_ssize_t case, i, partners
    cdef bint fresh
    cdef int status = 0
    for case in range(job.batch.cases):
        status |= prepare(job, case, &members, &fresh)
        if members.spoilt or not normalise(job, case, &members, True):
            row(&job.value, case)[0] = NAN if members.spoilt else infinite_score(&members)
            row(&job.error, case)[0] = NAN
            members.spoilt = True
            continue
        # More partners than this would repeat pairs.
        partners = max(1, min(job.partners, (members.count - 1) // 2))
        if fresh or members.unit != 1:
            pair_mean = ring_distances(job, &members, partners, distances)
        for i in range(vectors_for(members.count)):
            (<vec*> to_obs)[i] = vpow(squares_to_obs(&members, i), job.power / 2)
        total = Sum(0, 0)
        for i in range(members.count):
            add(&total, members.weights[i] * to_obs[i])
        obs_mean = total.high / members.total
        units = power_of(members.unit, job.power)
        row(&job.value, case)[0] = (obs_mean - pair_mean / 2) * units
        row(&job.error, case)[0] = units * standard_error(
            &members, partners, to_obs, distances, obs_mean, pair_mean, by_member
        )
    return status
