"""The energy score of an ensemble from all its pairs, and its gradient.

Distances are subtracted, then squared; sums are flushed panel by panel.
"""

from libc.math cimport INFINITY, NAN

from .elementary cimport power_of, vpow
from .jobs cimport (
    HAS_NAN, OBS_TERM, PAIR_TERM, TOO_FEW, EnsembleJob, cancelled, row,
)
from .members cimport (
    Members, carve_members, load_obs, member, normalise, pack, pair_divisor, plain_range,
    same_for_all,
)
from .simd cimport LANES, PER_OCTET, clear, lane_sum, lanes, load, select, vec, zero


cdef enum:
    TILE_BYTES = 262144  # of the panels that stay in cache while the others stream past
    RUN = 128  # longer sums over variables are halved
    LONGEST_TILE = 64  # panels summed into one accumulator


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
                    across = across + vpow(squares[i], half_power) * weights[i]
                # A panel meets each of its own pairs twice.
                partial = partial + across * load(members.weights + group * LANES) * (
                    0.5 if group >= panel * PER_OCTET else 1.0
                )
            add(&total, lane_sum(partial))
    return total.high


cdef inline bint is_plain(double term, double least) noexcept nogil:
    return least < term and term * least < 1


cdef inline int prepare(
    const EnsembleJob* job, Py_ssize_t case, Members* members, bint* fresh
) noexcept nogil:
    """Pack, unless the last case left the same members; then load the observation."""
    cdef int status = 0
    fresh[0] = case == 0 or not same_for_all(job) or members.unit != 1 or members.spoilt
    if fresh[0]:
        status = pack(job, case, members)
    if not load_obs(job, case, members) and job.terms & OBS_TERM:
        members.spoilt = True
        status |= HAS_NAN
    if job.fair and members.pair_total == 0 and not members.spoilt:
        members.spoilt = True
        status |= TOO_FEW
    return status


cdef inline double infinite_score(const Members* members) noexcept nogil:
    """Infinite, unless a member and the observation are infinite alike, which is undefined."""
    cdef Py_ssize_t group
    cdef double total = 0
    for group in range((members.count + LANES - 1) // LANES):
        total += lane_sum(squares_to_obs(members, group))
    return INFINITY if total == total else NAN


cdef inline double score_members(
    const EnsembleJob* job, Py_ssize_t case, Members* members, double least
) noexcept nogil:
    cdef bint with_obs = job.terms & OBS_TERM
    cdef double first = 0
    cdef double second = 0
    cdef int rescaled
    if members.spoilt:
        return NAN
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


cdef inline int energy(EnsembleJob* job) noexcept nogil:
    cdef Members members = carve_members(job)
    cdef double least = power_of(1 / plain_range(job.power), job.power)
    cdef Py_ssize_t case
    cdef bint fresh
    cdef int status = 0
    for case in range(job.batch.cases):
        status |= prepare(job, case, &members, &fresh)
        row(&job.value, case)[0] = score_members(job, case, &members, least)
    return status


cdef inline vec slope(vec squares, vec powered) noexcept nogil:
    """distance^(p - 2), and zero between coincident points: the symmetric subgradient."""
    return select(squares > 0.0, powered / squares, zero())


cdef inline void differentiate_group(
    const EnsembleJob* job, const Members* members, Py_ssize_t group, vec* by_values,
    vec* to_obs, vec* to_members,
) noexcept nogil:
    """For a vector of members: the gradient over power times weight, and their summed distances."""
    cdef const double* values = lane_group(members, group)
    cdef const double* others
    cdef double pair_weight = -1 / pair_divisor(job, members)
    cdef vec[8] squares, pulls
    cdef vec square = squares_to_obs(members, group)
    cdef vec powered, coordinate, total
    cdef Py_ssize_t panel, k
    cdef int i
    to_obs[0] = vpow(square, job.power / 2)
    to_members[0] = zero()
    total = slope(square, to_obs[0]) * (1 / members.total)
    for k in range(members.dim):
        by_values[k] = total * (load(values + 8 * k) - members.obs[k])
    for panel in range(members.panels):
        squares_to_panel(squares, members, group, panel)
        for i in range(8):
            powered = vpow(squares[i], job.power / 2) * members.weights[8 * panel + i]
            to_members[0] = to_members[0] + powered
            pulls[i] = slope(squares[i], powered) * pair_weight
        others = members.values + 8 * panel * members.dim
        for k in range(members.dim):
            coordinate = load(values + 8 * k)
            total = zero()
            for i in range(8):
                total = total + pulls[i] * (coordinate - others[8 * k + i])
            by_values[k] = by_values[k] + total


cdef inline double differentiate(
    const EnsembleJob* job, Py_ssize_t case, const Members* members
) noexcept nogil:
    cdef double* by_obs = row(&job.by_obs, case)
    cdef double* by_fct = row(&job.by_fct, case)
    cdef double* by_weights = row(&job.by_weights, case)
    cdef double divisor = pair_divisor(job, members)
    cdef double units = power_of(members.unit, job.power)
    cdef double per_length = job.power * (units / members.unit)
    cdef Sum first = Sum(0, 0)
    cdef Sum second = Sum(0, 0)
    cdef vec to_obs, to_members, weights
    cdef Py_ssize_t group, i, k, index
    cdef int lane
    for group in range((members.count + LANES - 1) // LANES):
        if cancelled(job.batch.cancel):
            return NAN
        differentiate_group(job, members, group, members.spare, &to_obs, &to_members)
        weights = load(members.weights + group * LANES)
        add(&first, lane_sum(weights * to_obs) / members.total)
        add(&second, lane_sum(weights * to_members) / (2 * divisor))
        for k in range(members.dim):
            # Moving every point together changes nothing.
            members.spare[k] = members.spare[k] * weights * (per_length * members.rescale[k])
            by_obs[members.kept[k]] -= lane_sum(members.spare[k])
        for lane in range(min(<Py_ssize_t> LANES, members.count - group * LANES)):
            index = members.source[group * LANES + lane]
            by_weights[index] = (
                lanes(&to_obs)[lane] / members.total - lanes(&to_members)[lane] / divisor
            )
            for k in range(members.dim):
                by_fct[index * job.dim + members.kept[k]] = lanes(members.spare + k)[lane]
    for i in range(members.count):
        # The weights also move the two divisors.
        index = members.source[i]
        by_weights[index] = units * (
            by_weights[index] - first.high / members.total
            + 2 * second.high / divisor * (members.total - job.fair * members.weights[i])
        )
    return (first.high - second.high) * units


cdef inline int energy_gradient(EnsembleJob* job) noexcept nogil:
    """The gradients must arrive zeroed: what is omitted or marginalised is not written."""
    cdef Members members = carve_members(job)
    cdef double* value
    cdef Py_ssize_t case, k
    cdef bint fresh
    cdef int status = 0
    for case in range(job.batch.cases):
        status |= prepare(job, case, &members, &fresh)
        value = row(&job.value, case)
        if not members.spoilt and normalise(job, case, &members, True):
            value[0] = differentiate(job, case, &members)
            continue
        value[0] = NAN if members.spoilt else infinite_score(&members)
        for k in range(job.members * job.dim):
            row(&job.by_fct, case)[k] = NAN
        for k in range(job.dim):
            row(&job.by_obs, case)[k] = NAN
        for k in range(job.members):
            row(&job.by_weights, case)[k] = NAN
    return status
