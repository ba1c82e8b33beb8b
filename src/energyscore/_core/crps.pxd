"""The CRPS of an ensemble, with one case in each lane: a sorting network, then running sums."""

from libc.math cimport INFINITY, NAN, ilogb, ldexp

from .gathering cimport fetch, gather, gather_strided, next_group, scatter
from .jobs cimport HAS_NAN, NETWORK_LIMIT, OBS_TERM, PAIR_TERM, TOO_FEW, EnsembleJob
from .simd cimport LANES, align, any_lane, is_nan, mask, one, select, splat, vabs, vec, zero
from .sorting cimport sort_pairs, sort_values


cdef inline Py_ssize_t network_size(Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = 8
    while size < min(count, <Py_ssize_t> NETWORK_LIMIT):
        size *= 2
    return size


cdef inline size_t crps_workspace(const EnsembleJob* job) noexcept nogil:
    return 2 * network_size(job.members) * sizeof(vec) + 64


cdef struct Sums:
    vec missing  # 1 where a NaN was met
    vec to_obs
    vec total  # of the weights so far
    vec pair_total
    vec pairs
    vec below  # weighted distance from the last member to those before it
    vec last


cdef inline void add_obs_term(
    Sums* sums, vec obs, vec* values, vec* weights, vec equal, Py_ssize_t count,
    const double* upcoming,
) noexcept nogil:
    """Also sends the members that do not count to infinity, where sorting leaves them last."""
    cdef vec to_obs = zero()
    cdef vec missing = sums.missing
    cdef vec weight
    cdef mask absent
    cdef Py_ssize_t k
    for k in range(count):
        fetch(upcoming + k * LANES, 1)  # the next cases arrive during the sort
        weight = weights[k] if weights else equal
        absent = is_nan(values[k]) | is_nan(weight)
        missing = select(absent, one(), missing)
        absent = absent | (weight <= 0.0)
        to_obs = to_obs + select(absent, zero(), weight * vabs(values[k] - obs))
        values[k] = select(absent, splat(INFINITY), values[k])
    sums.missing = missing
    sums.to_obs = sums.to_obs + to_obs


cdef inline void add_pair_term(
    Sums* sums, const vec* values, const vec* weights, vec equal, Py_ssize_t count
) noexcept nogil:
    """Built from the gaps between sorted members, so that every term is non-negative."""
    cdef Sums s = sums[0]
    cdef vec below = zero()
    cdef vec pairs = zero()
    cdef vec weight
    cdef mask present
    cdef Py_ssize_t k
    for k in range(count):
        present = values[k] < INFINITY
        weight = select(present, weights[k] if weights else equal, zero())
        below = below + s.total * select(present & (s.total > 0.0), values[k] - s.last, zero())
        s.last = select(present, values[k], s.last)
        pairs = pairs + weight * (below + s.below)
        s.pair_total = s.pair_total + weight * s.total
        s.total = s.total + weight
    s.below = s.below + below
    s.pairs = s.pairs + pairs
    sums[0] = s


cdef inline int crps(EnsembleJob* job) noexcept nogil:
    """More than NETWORK_LIMIT members must arrive sorted, unless only the obs term is wanted."""
    cdef Py_ssize_t size = network_size(job.members)
    cdef vec* values = align(job.batch.workspace)
    cdef vec* weights = values + size if job.weights.data else NULL
    # A power of two keeps the running count exact and the sums from overflowing.
    cdef vec equal = splat(ldexp(0.5, -ilogb(<double> job.members)))
    cdef Sums sums
    cdef vec obs, score
    cdef Py_ssize_t case, first, count, k
    cdef int live, status = 0
    for k in range(size):
        values[k] = splat(INFINITY)
    for case from 0 <= case < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - case)
        gather(&obs, &job.obs, case, live, 0, 1)
        sums.missing = sums.to_obs = sums.total = sums.pair_total = zero()
        sums.pairs = sums.below = sums.last = zero()
        for first from 0 <= first < job.members by NETWORK_LIMIT:
            count = min(<Py_ssize_t> NETWORK_LIMIT, job.members - first)
            gather_strided(
                values, &job.fct, case, live, first * job.member_stride, count, job.member_stride
            )
            if weights:
                gather(weights, &job.weights, case, live, first, count)
            add_obs_term(
                &sums, obs, values, weights, equal, count, next_group(&job.fct, &job.batch, case)
            )
            if job.terms & PAIR_TERM and job.members <= NETWORK_LIMIT:
                if weights:
                    sort_pairs(values, weights, count)
                else:
                    sort_values(values, count)
            add_pair_term(&sums, values, weights, equal, count)

        score = sums.to_obs / sums.total if job.terms & OBS_TERM else zero() / sums.total
        if job.terms & PAIR_TERM:
            score = score - sums.pairs / (
                sums.pair_total * 2.0 if job.fair else sums.total * sums.total
            )
            score = select(sums.pairs >= INFINITY, splat(NAN), score)  # a gap overflowed
        score = select(
            sums.to_obs >= INFINITY, sums.to_obs if job.terms & OBS_TERM else zero(), score
        )
        if any_lane((sums.missing > 0.0) | is_nan(obs)):
            status |= HAS_NAN
            if not job.omit:
                score = select(sums.missing > 0.0, splat(NAN), score)
        if job.fair and any_lane(
            (sums.pair_total <= 0.0) & (sums.missing <= 0.0) & (sums.to_obs < INFINITY)
        ):
            status |= TOO_FEW
        scatter(&job.value, case, live, score)
    return status
