"""An ensemble, packed for the kernels: members in the lanes, eight to a panel.

Packing is where missing members, missing coordinates, weights and units are dealt with.
"""

from libc.math cimport INFINITY, NAN, fabs

from .elementary cimport nearest_unit
from .gathering cimport fetch, interleave
from .jobs cimport HAS_NAN, OBS_TERM, TOO_FEW, EnsembleJob, is_constant, row
from .simd cimport (
    LANES, PER_OCTET, align, any_lane, carve, is_nan, lane_max, lanes, vabs, vec, vectors_for, vmax,
    zero,
)


cdef enum:
    ABREAST_LIMIT = 8192  # vectors of small ensembles side by side, which stay in cache
    COPY_RUN = 64  # variables transposed at a time
    LOOKAHEAD = 32  # members


cdef struct Members:
    Py_ssize_t count
    Py_ssize_t dim  # of the coordinates kept
    Py_ssize_t panels
    double* values  # by panel, coordinate and member; the last panel is padded with member 0
    double* weights  # zero in the padding
    Py_ssize_t* source  # of each member
    Py_ssize_t* kept  # of each coordinate
    double* obs
    double* centre  # values are (x - centre) * rescale
    double* rescale
    double unit  # of distance, which `rescale` includes
    double total  # of the weights
    double pair_total  # of the products of weights over ordered pairs of distinct members
    bint spoilt  # by a NaN
    bint fresh  # packed for this case, not left by the last
    bint centred
    vec* spare


cdef inline double plain_range(double power) noexcept nogil:
    """Distances within this factor of 1 need no rescaling.

    No square of them overflows or is lost; and a general power, which goes through the logarithm,
    loses as many units of rounding as that is large.
    """
    return 1e60 if power == 1 else 1e5


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + 7) // 8 * 8


cdef inline Py_ssize_t abreast_vectors(const EnsembleJob* job) noexcept nogil:
    return min((job.members + 2) * (job.dim + 1), <Py_ssize_t> ABREAST_LIMIT)


cdef inline size_t ensemble_workspace(const EnsembleJob* job) noexcept nogil:
    cdef Py_ssize_t doubles = padded(job.members) * (job.dim + 2) + 12 * padded(job.dim)
    if job.partners:
        doubles += padded(job.members) * (4 + job.partners) + 3 * (padded(job.partners) + 8)
    return sizeof(double) * max(doubles, LANES * abreast_vectors(job)) + 64


cdef inline Members carve_members(const EnsembleJob* job) noexcept nogil:
    cdef vec* free = align(job.batch.workspace)
    cdef Py_ssize_t column = vectors_for(padded(job.members))
    cdef Py_ssize_t line = vectors_for(job.dim)
    cdef Members members
    members.values = lanes(carve(&free, column * job.dim))
    members.weights = lanes(carve(&free, column))
    members.source = <Py_ssize_t*> carve(&free, column)
    members.kept = <Py_ssize_t*> carve(&free, line)
    members.obs = lanes(carve(&free, line))
    members.centre = lanes(carve(&free, line))
    members.rescale = lanes(carve(&free, line))
    members.spare = free
    return members


cdef inline double* member(const Members* members, Py_ssize_t i) noexcept nogil:
    """Its coordinates are eight doubles apart."""
    return members.values + (i & ~7) * members.dim + (i & 7)


cdef inline bint same_for_all(const EnsembleJob* job) noexcept nogil:
    return not job.marginalize and (
        is_constant(&job.fct) and is_constant(&job.weights) and is_constant(&job.scale)
    )


cdef inline void order_members(const EnsembleJob* job, Py_ssize_t* order) noexcept nogil:
    cdef Py_ssize_t i, other
    for i in range(job.members):
        other = min(<Py_ssize_t> (job.uniform(job.random_state) * (i + 1)), i) if job.uniform else i
        order[i] = order[other] if other < i else i
        order[other] = i


cdef inline bint copy_all(
    const EnsembleJob* job, const double* fct, Members* members
) noexcept nogil:
    """Copy the members in `source`, whose variables are contiguous. False if one holds a NaN."""
    cdef const double* rows[LANES]
    cdef vec[COPY_RUN] run
    cdef vec check = zero()
    cdef vec* target
    cdef Py_ssize_t first, start, k, count
    cdef int lane
    for first from 0 <= first < job.members by LANES:
        for lane in range(LANES):
            k = min(first + lane, job.members - 1)
            rows[lane] = fct + members.source[k] * job.member_stride
            if job.uniform:  # the hardware cannot foresee a random order
                k = min(k + LOOKAHEAD, job.members - 1)
                fetch(fct + members.source[k] * job.member_stride, 2 * PER_OCTET)
        target = <vec*> member(members, first)
        for start from 0 <= start < job.dim by COPY_RUN:
            count = min(<Py_ssize_t> COPY_RUN, job.dim - start)
            interleave(run, rows, start, count)
            for k in range(count):
                target[(start + k) * PER_OCTET] = run[k]
                check = check + vabs(run[k])
    return not any_lane(is_nan(check))


cdef inline bint copy_member(
    const EnsembleJob* job, const double* source, const Members* members, Py_ssize_t position
) noexcept nogil:
    """False if it holds a NaN."""
    cdef double* target = member(members, position)
    cdef bint missing = False
    cdef Py_ssize_t k
    for k in range(members.dim):
        target[8 * k] = source[members.kept[k] * job.variable_stride]
        missing |= target[8 * k] != target[8 * k]
    return not missing


cdef inline int pack(const EnsembleJob* job, Py_ssize_t case, Members* members) noexcept nogil:
    cdef const double* obs = row(&job.obs, case)
    cdef const double* fct = row(&job.fct, case)
    cdef const double* weights = row(&job.weights, case)
    cdef double* target
    cdef double weight, value, total = 0, pair_total = 0
    cdef Py_ssize_t i, k, index, dim = 0, count = 0
    cdef bint missing, any_missing = False
    for k in range(job.dim):
        members.kept[dim] = k
        dim += obs[k] == obs[k] or not job.marginalize
    members.dim = dim
    order_members(job, members.source)
    cdef bint copied = dim == job.dim and job.variable_stride == 1 and copy_all(job, fct, members)
    for i in range(job.members):
        index = members.source[i]
        weight = weights[index] if weights else 1
        missing = weight != weight
        if not (copied and count == i):
            missing |= not copy_member(job, fct + index * job.member_stride, members, count)
        any_missing |= missing
        members.weights[count] = weight
        members.source[count] = index
        # A member without weight matters only to the gradient in that weight.
        if not missing and (weight != 0 or job.by_weights.data != NULL):
            count += 1
            pair_total += weight * total
            total += weight
    members.count = count
    members.panels = (count + 7) // 8
    members.total = total
    members.pair_total = 2 * pair_total
    members.unit = 1
    members.centred = False
    members.spoilt = not total > 0 or dim == 0 or (any_missing and not job.omit)
    for i in range(count, padded(count)):
        members.weights[i] = 0
    if count & 7:
        target = member(members, count & ~7)
        for k in range(dim):
            value = members.values[8 * k]
            for i in range(count & 7, 8):
                target[8 * k + i] = value
    if job.scale.data and not members.spoilt:
        recentre(members)
        for k in range(dim):
            members.rescale[k] = 1 / row(&job.scale, case)[members.kept[k]]
            members.spoilt |= members.rescale[k] != members.rescale[k]
        apply_rescale(members, members.rescale, 1)
    return HAS_NAN if any_missing else 0


cdef inline void recentre(Members* members) noexcept nogil:
    """Take out any large common offset, so that rescaling neither rounds nor overflows on it.

    It is taken only where every member is within a factor of two of it, which makes that exact.
    """
    cdef vec* values = <vec*> members.values
    cdef Py_ssize_t stride = members.dim * PER_OCTET
    cdef Py_ssize_t panel, k
    cdef double first
    cdef vec spread
    cdef int j
    for k in range(members.dim):
        first = members.values[8 * k]
        spread = zero()
        for panel in range(members.panels):
            for j in range(PER_OCTET):
                spread = vmax(spread, vabs(values[panel * stride + j] - first))
        members.centre[k] = 0
        members.rescale[k] = 1
        if fabs(first) < INFINITY and not any_lane(spread > fabs(first) / 2):
            members.centre[k] = first
            for panel in range(members.panels):
                for j in range(PER_OCTET):
                    values[panel * stride + j] = values[panel * stride + j] - first
        values += PER_OCTET
    members.centred = True


cdef inline void apply_rescale(
    Members* members, const double* factors, Py_ssize_t step
) noexcept nogil:
    cdef vec* values = <vec*> members.values
    cdef Py_ssize_t _panel, k
    cdef int j
    for _panel in range(members.panels):
        for k in range(members.dim):
            for j in range(PER_OCTET):
                values[j] = values[j] * factors[k * step]
            values += PER_OCTET


cdef inline bint load_obs(const EnsembleJob* job, Py_ssize_t case, Members* members) noexcept nogil:
    """Put the observation in the members' frame. False if it holds a NaN."""
    cdef const double* obs = row(&job.obs, case)
    cdef bint missing = False
    cdef double value
    cdef Py_ssize_t k
    for k in range(members.dim):
        value = obs[members.kept[k]]
        missing |= value != value
        members.obs[k] = (
            (value - members.centre[k]) * members.rescale[k] / members.unit
            if members.centred else value
        )
    return not missing


cdef inline int prepare(const EnsembleJob* job, Py_ssize_t case, Members* members) noexcept nogil:
    """Pack, unless the last case left the same members; then load the observation."""
    cdef int status = 0
    members.fresh = case == 0 or not same_for_all(job) or members.unit != 1 or members.spoilt
    if members.fresh:
        status = pack(job, case, members)
    if not load_obs(job, case, members) and job.terms & OBS_TERM:
        members.spoilt = True
        status |= HAS_NAN
    if job.fair and members.pair_total == 0 and not members.spoilt:
        members.spoilt = True
        status |= TOO_FEW
    return status


cdef inline bint normalise(
    const EnsembleJob* job, Py_ssize_t case, Members* members, bint with_obs
) noexcept nogil:
    """Bring the distances near 1. False if one is infinite."""
    cdef vec largest = zero()
    cdef double spread = 0
    cdef Py_ssize_t k
    if not members.centred:
        recentre(members)
    for k in range(members.panels * members.dim * PER_OCTET):
        largest = vmax(largest, vabs((<vec*> members.values)[k]))
    load_obs(job, case, members)
    for k in range(members.dim if with_obs else 0):
        spread = max(spread, fabs(members.obs[k]))
    spread = max(spread, lane_max(largest))
    if spread == INFINITY:
        return False
    if spread == 0 or 1 / plain_range(job.power) < spread < plain_range(job.power):
        return True
    members.unit = nearest_unit(spread)
    cdef double factor = 1 / members.unit
    apply_rescale(members, &factor, 0)
    load_obs(job, case, members)
    return True


cdef inline double pair_divisor(const EnsembleJob* job, const Members* members) noexcept nogil:
    if job.fair:
        return members.pair_total or NAN
    return members.total * members.total
