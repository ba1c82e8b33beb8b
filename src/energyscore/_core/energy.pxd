"""The energy score of an ensemble from all its pairs.

Distances are subtracted, then squared; sums are flushed panel by panel.
"""

from libc.math cimport INFINITY, NAN

from .abreast cimport Abreast, score_ensembles, suits_abreast
from .elementary cimport power_of, vpow, vpow_in_turn
from .gathering cimport fetch
from .jobs cimport OBS_TERM, PAIR_TERM, EnsembleJob, cancelled
from .members cimport Members, member, normalise, pair_divisor, plain_range
from .simd cimport LANES, PER_OCTET, clear, lane_sum, load, select, splat, vec, zero


cdef enum:
    TILE_BYTES = 262144  # of the panels that stay in cache while the others stream past
    RUN = 128  # longer sums over variables are halved
    LONGEST_TILE = 64  # panels summed into one accumulator
    BUNDLE = 4  # of distances summed together, to hide the latency of each
    # Ensembles go side by side if they would leave their own panels half empty, or if LANES of
    # them fit the first-level cache.
    FEW_MEMBERS = 24
    FEW_VALUES = 640


cdef struct Sum:
    double high
    double low


cdef inline void add(Sum* total, double term) noexcept nogil:
    """Kahan's compensated sum."""
    cdef double corrected = term + total.low
    cdef double high = total.high + corrected
    total.low = corrected - (high - total.high)
    total.high = high


cdef inline const double* lane_group(const Members* members, Py_ssize_t group) noexcept nogil:
    """The first coordinate of members group * LANES and on."""
    return member(members, group * LANES)


cdef inline vec squares_to_point(
    const double* values, const double* point, Py_ssize_t dim
) noexcept nogil:
    cdef Py_ssize_t k, half = dim // 2
    cdef vec total = zero()
    cdef vec difference
    if dim > RUN:
        total = squares_to_point(values, point, half)
        return total + squares_to_point(values + 8 * half, point + half, dim - half)
    for k in range(dim):
        difference = load(values + 8 * k) - point[k]
        total = total + difference * difference
    return total


cdef inline vec squares_to_obs(const Members* members, Py_ssize_t group) noexcept nogil:
    return squares_to_point(lane_group(members, group), members.obs, members.dim)


cdef inline void short_squares(
    vec* out, const double* values, const double* others, Py_ssize_t dim
) noexcept nogil:
    cdef vec[8] totals
    cdef vec coordinate, difference
    cdef Py_ssize_t k
    cdef int i
    clear(totals, 8)
    for k in range(dim):
        coordinate = load(values + 8 * k)
        for i in range(8):
            difference = coordinate - others[8 * k + i]
            totals[i] = totals[i] + difference * difference
    for i in range(8):
        out[i] = totals[i]


cdef inline void long_squares(
    vec* out, const double* values, const double* others, Py_ssize_t dim
) noexcept nogil:
    cdef Py_ssize_t half = dim // 2
    cdef vec[8] rest
    cdef int i
    if dim <= RUN:
        short_squares(out, values, others, dim)
        return
    long_squares(out, values, others, half)
    long_squares(rest, values + 8 * half, others + 8 * half, dim - half)
    for i in range(8):
        out[i] = out[i] + rest[i]


cdef inline void squares_to_panel(
    vec* out, const Members* members, Py_ssize_t group, Py_ssize_t panel
) noexcept nogil:
    """Squared distances from a vector of members to each of a panel's eight."""
    cdef const double* others = members.values + 8 * panel * members.dim
    if members.dim <= RUN:  # apart from the recursion, so that it is inlined
        short_squares(out, lane_group(members, group), others, members.dim)
    else:
        long_squares(out, lane_group(members, group), others, members.dim)


cdef inline double obs_term(const Members* members, double half_power) noexcept nogil:
    cdef Py_ssize_t groups = (members.count + LANES - 1) // LANES
    cdef Sum total = Sum(0, 0)
    cdef vec partial
    cdef Py_ssize_t first, group
    for first from 0 <= first < groups by LONGEST_TILE:
        partial = zero()
        for group in range(first, min(first + LONGEST_TILE, groups)):
            partial = partial + load(members.weights + group * LANES) * vpow(
                squares_to_obs(members, group), half_power
            )
        add(&total, lane_sum(partial))
    return total.high / members.total


cdef inline double pair_sum(
    const Members* members, double half_power, const int* cancel
) noexcept nogil:
    """The weighted sum over unordered pairs."""
    cdef Py_ssize_t tile = max(1, min(TILE_BYTES // (64 * members.dim), <Py_ssize_t> LONGEST_TILE))
    cdef Sum total = Sum(0, 0)
    cdef vec[8] squares
    cdef vec partial, across
    cdef const double* weights
    cdef Py_ssize_t first, panel, group, stop
    cdef int i, live
    for first from 0 <= first < members.panels by tile:
        for panel in range(first, members.panels):
            if cancelled(cancel):
                return 0
            weights = members.weights + 8 * panel
            live = min(<Py_ssize_t> 8, members.count - 8 * panel)
            stop = min(min(first + tile, panel + 1) * 8, members.count)
            partial = zero()
            for group in range(first * PER_OCTET, (stop + LANES - 1) // LANES):
                squares_to_panel(squares, members, group, panel)
                across = zero()
                for i in range(8):
                    if i == live:
                        break
                    across = across + vpow_in_turn(squares[i], half_power, i) * weights[i]
                # A panel meets each of its own pairs twice.
                partial = partial + across * load(members.weights + group * LANES) * (
                    0.5 if group >= panel * PER_OCTET else 1.0
                )
            add(&total, lane_sum(partial))
    return total.high


cdef inline bint is_plain(double term, double least) noexcept nogil:
    return least < term and term * least < 1


cdef inline double infinite_score(const Members* members) noexcept nogil:
    """Infinite, unless a member and the observation are infinite alike, which is undefined."""
    cdef Py_ssize_t group
    cdef double total = 0
    for group in range((members.count + LANES - 1) // LANES):
        total += lane_sum(squares_to_obs(members, group))
    return INFINITY if total == total else NAN


cdef inline double score_members(
    const EnsembleJob* job, Py_ssize_t case, Members* members
) noexcept nogil:
    cdef double least = job.least_plain
    cdef bint with_obs = job.terms & OBS_TERM
    cdef double first = 0
    cdef double second = 0
    cdef int rescaled
    for rescaled in range(2):
        if rescaled and not normalise(job, case, members, with_obs):
            return infinite_score(members) if with_obs else 0
        if with_obs:
            first = obs_term(members, job.power / 2)
            if not (rescaled or is_plain(first, least)):
                continue
        if job.terms & PAIR_TERM:
            second = pair_sum(members, job.power / 2, job.batch.cancel) / pair_divisor(job, members)
        if second < INFINITY and (with_obs or is_plain(second, least)):
            break
    return (first - second) * power_of(members.unit, job.power)


cdef inline vec bundle_sum(
    const EnsembleJob* job, const Abreast* group, const vec* point, Py_ssize_t step,
    Py_ssize_t first, int bundle,
) noexcept nogil:
    cdef const vec* values = group.values + first * group.member_step
    cdef const vec* rescale = group.rescale if job.scale.data else NULL
    cdef vec[BUNDLE] squares
    cdef vec difference, total = zero()
    cdef Py_ssize_t k
    cdef int i
    clear(squares, bundle)
    for k in range(job.dim):
        for i in range(bundle):
            difference = values[i * group.member_step] - point[k * step]
            if rescale:
                difference = difference * rescale[k]
            squares[i] = squares[i] + difference * difference
        values += group.variable_step
    for i in range(bundle):
        total = total + vpow_in_turn(squares[i], job.power / 2, i) * group.weights[first + i]
    return total


cdef inline vec sum_to_point(
    const EnsembleJob* job, const Abreast* group, const vec* point, Py_ssize_t step,
    Py_ssize_t count,
) noexcept nogil:
    """The weighted distances from the first `count` members to a point."""
    cdef Py_ssize_t i, whole = count - <size_t> count % BUNDLE
    cdef vec total = zero()
    for i from 0 <= i < whole by BUNDLE:
        total = total + bundle_sum(job, group, point, step, i, BUNDLE)
    for i in range(whole, count):
        total = total + bundle_sum(job, group, point, step, i, 1)
    return total


cdef inline vec score_abreast(const EnsembleJob* job, const Abreast* group) noexcept nogil:
    cdef vec first = sum_to_point(job, group, group.obs, 1, job.members) / group.total
    cdef vec second = zero()
    cdef double least = job.least_plain
    cdef Py_ssize_t i
    for i in range(job.members):
        fetch(group.upcoming + i * job.dim * LANES, job.dim)
        second = second + group.weights[i] * sum_to_point(
            job, group, group.values + i * group.member_step, group.variable_step, i
        )
    second = second / (group.pair_total if job.fair else group.total * group.total)
    return select(
        (first > least) & (first * least < 1.0) & (second < INFINITY), first - second, splat(NAN)
    )


cdef inline int energy(EnsembleJob* job) noexcept nogil:
    cdef bint abreast = suits_abreast(job) and (
        job.members <= FEW_MEMBERS or job.members * job.dim <= FEW_VALUES
    )
    job.least_plain = power_of(1 / plain_range(job.power), job.power)
    return score_ensembles(job, abreast, score_abreast, score_members)
