"""Small ensembles side by side, one case in each lane, and the batch loop that tries them first.

Nothing is checked on the way in. A NaN, an infinity or an extreme size shows in the result, and
such a case is scored again on its own.
"""

from libc.math cimport NAN

from .gathering cimport gather, gather_strided, next_group, scatter
from .jobs cimport OBS_TERM, PAIR_TERM, EnsembleJob, row
from .members cimport ABREAST_LIMIT, Members, abreast_vectors, carve_members, prepare, same_for_all
from .simd cimport LANES, align, bits, carve, first_lanes, is_nan, one, pop_lane, select, vec, zero


cdef enum:
    # Beyond this many members or variables, plain sums would round too much.
    LONGEST_SUM = 128


cdef struct Abreast:
    Py_ssize_t first
    int live
    vec* values
    const double* upcoming  # the next group's members, to fetch meanwhile
    Py_ssize_t member_step
    Py_ssize_t variable_step
    vec* obs
    vec* weights
    vec* rescale  # of each variable; zero for one that is marginalised
    vec total  # of the weights
    vec pair_total  # of the products of weights over ordered pairs of distinct members


# The scores of a group, with NaN for those that cannot be trusted.
ctypedef vec (*ScoreAbreast)(const EnsembleJob*, const Abreast*) noexcept nogil
ctypedef double (*ScoreAlone)(const EnsembleJob*, Py_ssize_t case, Members*) noexcept nogil


cdef inline bint suits_abreast(const EnsembleJob* job) noexcept nogil:
    return (
        2 * job.batch.cases > LANES and max(job.members, job.dim) <= LONGEST_SUM
        and abreast_vectors(job) < ABREAST_LIMIT
        and job.terms == OBS_TERM | PAIR_TERM and not same_for_all(job)
    )


cdef inline Abreast carve_abreast(const EnsembleJob* job) noexcept nogil:
    cdef vec* free = align(job.batch.workspace)
    cdef Abreast group
    group.values = carve(&free, job.members * job.dim)
    group.obs = carve(&free, job.dim)
    group.rescale = carve(&free, job.dim)
    group.weights = free
    group.member_step = 1 if job.member_stride == 1 else job.dim
    group.variable_step = job.members if job.member_stride == 1 else 1
    return group


cdef inline void load_values(const EnsembleJob* job, const Abreast* group) noexcept nogil:
    cdef Py_ssize_t i, members = job.members, dim = job.dim
    if job.member_stride == group.member_step and job.variable_stride == group.variable_step:
        gather(group.values, &job.fct, group.first, group.live, 0, members * dim)
    elif job.member_stride == 1:
        for i in range(dim):
            gather(
                group.values + i * members, &job.fct, group.first, group.live,
                i * job.variable_stride, members,
            )
    else:
        for i in range(members):
            gather_strided(
                group.values + i * dim, &job.fct, group.first, group.live, i * job.member_stride,
                dim, job.variable_stride,
            )


cdef inline void load_abreast(const EnsembleJob* job, Abreast* group) noexcept nogil:
    cdef vec total = zero()
    cdef vec pair_total = zero()
    cdef vec* value
    cdef Py_ssize_t i, k
    load_values(job, group)
    group.upcoming = next_group(&job.fct, &job.batch, group.first)
    gather(group.obs, &job.obs, group.first, group.live, 0, job.dim)
    if job.weights.data:
        gather(group.weights, &job.weights, group.first, group.live, 0, job.members)
    for i in range(job.members):
        if not job.weights.data:
            group.weights[i] = one()
        pair_total = pair_total + group.weights[i] * total
        total = total + group.weights[i]
    group.total = total
    group.pair_total = pair_total * 2.0
    if job.scale.data:
        gather(group.rescale, &job.scale, group.first, group.live, 0, job.dim)
    for k in range(job.dim):
        group.rescale[k] = one() / group.rescale[k] if job.scale.data else one()
        if job.marginalize:
            for i in range(job.members):
                value = group.values + i * group.member_step + k * group.variable_step
                value[0] = select(is_nan(group.obs[k]), zero(), value[0])
            group.rescale[k] = select(is_nan(group.obs[k]), zero(), group.rescale[k])
            group.obs[k] = select(is_nan(group.obs[k]), zero(), group.obs[k])


cdef inline int score_ensembles(
    EnsembleJob* job, bint abreast, ScoreAbreast score_abreast, ScoreAlone score_alone
) noexcept nogil:
    cdef Abreast group = carve_abreast(job)
    cdef Members members = carve_members(job)
    cdef vec scores
    cdef Py_ssize_t case
    cdef int left, status = 0
    group.first = 0
    while group.first < job.batch.cases:
        group.live = min(<Py_ssize_t> LANES, job.batch.cases - group.first)
        left = bits(first_lanes(group.live))
        if abreast:
            load_abreast(job, &group)
            scores = score_abreast(job, &group)
            scatter(&job.value, group.first, group.live, scores)
            left &= bits(is_nan(scores))
        while left:
            case = group.first + pop_lane(&left)
            status |= prepare(job, case, &members)
            row(&job.value, case)[0] = NAN if members.spoilt else score_alone(job, case, &members)
        group.first += LANES
    return status
