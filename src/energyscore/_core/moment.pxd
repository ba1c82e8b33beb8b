"""From Laplace transforms to scores, one in each lane: the integrand, its scales and units."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt

from .elementary cimport expm1_each, power_each
from .jobs cimport FEW_DIMENSIONS, Rules
from .laplace cimport Evaluator, Transform
from .panels cimport NODE_VECTORS, Integrands, Nodes, Samples, unrolled
from .quadrature cimport Estimate, integrate
from .simd cimport (
    LANES, any_lane, at, is_nan, load, mask, one, select, splat, vec, vlog1p, vmax, vmin, zero,
)


cdef extern from *:
    # Beyond this ratio of |m|^2 to tr S, no one panel sees both; each term gets its own integral.
    const double FAR "16.0"
    # E|Z|^2 / tr S for a calibrated forecast. Cases near it use the same nodes if they share S.
    const double SHARED_SIZE "2.0"
    # The two integrals are subtracted, which is safe while Student's tails are this light.
    const double SPLIT_MARGIN "1.0"
    # Above this, Student's t is a Gaussian to double precision.
    const double GAUSSIAN_DF "1e20"
    # The rounding of one integral, to which eps sqrt(dim) / 4 is added for its determinant.
    const double ROUNDING "(16 * 0x1p-52)"
    const double POWER_ROUNDING "(22 * 0x1p-52)"
    # Margins on the integrator's error, which is least reliable far from convergence. Measured.
    const double TIGHT_MARGIN "1.5"
    const double LOOSE_MARGIN "8.0"
    const double LOOSE_RTOL "1e-13"


cdef enum:
    # Beyond this many, a cluster of eigenvalues is as severe as exp(-t).
    SOME_DIMENSIONS = 12


cdef struct Normals:
    # One N(m, S) in each lane, with S in units of cov_unit^2 and m in units of shift_unit.
    Evaluator evaluate
    const void* form
    Py_ssize_t dim
    vec cov_unit
    vec trace
    vec floor  # at most the smallest eigenvalue
    vec shift_unit
    vec shift_squared
    bint shared  # the evaluator knows the transform at the nodes of SHARED_SIZE
    bint cancels  # the evaluator subtracts, so it resolves eigenvalues only to eps tr S


cdef inline void start_normals(
    Normals* normals, Evaluator evaluate, const void* form, Py_ssize_t dim
) noexcept nogil:
    normals.evaluate = evaluate
    normals.form = form
    normals.dim = dim
    normals.cov_unit = normals.trace = normals.floor = one()
    normals.shift_unit = normals.shift_squared = one()
    normals.shared = normals.cancels = False


cdef struct Blends:
    # A Blend in each lane.
    vec central
    vec shift
    vec df


cdef struct Blended:
    # The integrands' context. Their t is in `unit`, that of the larger of S and m.
    const Normals* normals
    Blends blend
    vec unit
    vec cov_weight
    vec shift_weight
    vec exponent  # of Student's factor; zero for a Gaussian


cdef inline void weigh(Blended* f, const Normals* normals, const Blends* blend) noexcept nogil:
    """Bring S and m to one unit."""
    cdef mask same = (normals.cov_unit == normals.shift_unit) | (normals.shift_squared == 0.0)
    cdef vec ratio
    f[0] = Blended(normals, blend[0], normals.cov_unit, one(), one(), zero())
    if any_lane(~same):
        f.unit = select(normals.trace == 0.0, zero(), normals.cov_unit)
        f.unit = select(same, normals.cov_unit, vmax(f.unit, normals.shift_unit))
        ratio = vmin(normals.cov_unit / f.unit, one())
        f.cov_weight = ratio * ratio
        ratio = select(same, one(), normals.shift_unit / f.unit)
        f.shift_weight = ratio * ratio


cdef inline void transform_at(
    const Blended* f, const Nodes* nodes, int count, Transform* out
) noexcept nogil:
    cdef Nodes[LANES] weighted
    cdef int i
    if any_lane(f.cov_weight < 1.0):
        for i in range(count):
            weighted[i] = nodes[i]
            weighted[i].scale *= at(f.cov_weight, nodes[i].lane)
        nodes = weighted
    f.normals.evaluate(f.normals.form, nodes, count, out)


cdef inline int severity(Py_ssize_t dim) noexcept nogil:
    """Singularities reach further where many can coincide."""
    return (dim > FEW_DIMENSIONS) + (dim > SOME_DIMENSIONS)


cdef inline vec minus_tq(
    const Blended* f, const Nodes* nodes, const Transform* transform, int j
) noexcept nogil:
    return transform.quadratic[j] * (
        load(nodes.panel.node + j * LANES) * (-nodes.scale * at(f.shift_weight, nodes.lane))
    )


cdef inline void blend_transform(
    int vectors, const Blended* f, const Nodes* nodes, const Transform* transform, Samples* out
) noexcept nogil:
    cdef vec[NODE_VECTORS] log_factor
    cdef double central = at(f.blend.central, nodes.lane)
    cdef double shift = at(f.blend.shift, nodes.lane)
    cdef double exponent = at(f.exponent, nodes.lane)
    cdef vec lost
    cdef int j
    for j in range(vectors):
        log_factor[j] = minus_tq(f, nodes, transform, j)
    if exponent:
        for j in range(vectors):
            log_factor[j] = log_student_factor(log_factor[j], at(f.blend.df, nodes.lane), exponent)
    expm1_each(log_factor, vectors)
    for j in range(vectors):
        lost = log_factor[j] * shift
        out.value[j] = transform.deficit[j] * central - transform.central[j] * lost
        out.envelope[j] = transform.central[j] * (lost + (2 * shift - central))


cdef inline vec log_student_factor(vec log_factor, double df, double exponent) noexcept nogil:
    return vlog1p(vmin(log_factor * (-2 / df), splat(1e300))) * exponent


cdef inline void blend_transforms(
    int vectors, const Blended* f, const Nodes* nodes, int count, const Transform* transforms,
    Samples* out,
) noexcept nogil:
    cdef int i
    for i in range(count):
        blend_transform(vectors, f, nodes + i, transforms + i, out + i)


cdef inline void sample_blend(
    const void* context, const Nodes* nodes, int count, Samples* out
) noexcept nogil:
    cdef const Blended* f = <const Blended*> context
    cdef Transform[LANES] transforms
    transform_at(f, nodes, count, transforms)
    unrolled(nodes.vectors, blend_transforms, f, nodes, count, transforms, out)


cdef inline Estimate integrate_blend(
    const Rules* rules, const Blended* f, mask wanted, double rtol
) noexcept nogil:
    cdef const Normals* normals = f.normals
    cdef vec spread = f.cov_weight * normals.trace
    cdef vec shift = f.shift_weight * normals.shift_squared
    cdef vec size = spread + shift
    if any_lane(f.exponent < 0.0):  # Student's factor has a singularity at t = -df / (2 |m|^2)
        size = select(f.exponent < 0.0, vmax(size, spread + (shift + shift) / f.blend.df), size)
    if normals.shared:
        size = select(size <= spread * (2 * SHARED_SIZE), spread * SHARED_SIZE, size)
    cdef mask hopeful = wanted
    if normals.dim <= FEW_DIMENSIONS + 1 and rtol <= LOOSE_RTOL:
        hopeful = shift > spread * FAR
    cdef Integrands integrands = Integrands(
        sample_blend, f, severity(normals.dim), f.blend.central, one() / size,
        f.cov_weight * normals.floor, size * (4 * DBL_EPSILON * normals.cancels),
    )
    cdef double rounding = ROUNDING if rules.power == 1 else POWER_ROUNDING
    cdef double margin = TIGHT_MARGIN if rtol < LOOSE_RTOL else LOOSE_MARGIN
    cdef vec units = power_each(size, rules.power / 2, wanted) * power_each(
        f.unit, rules.power, wanted
    )
    cdef Estimate estimate = integrate(
        rules, &integrands, wanted, hopeful, max(rtol - rounding, ROUNDING / 8) / margin
    )
    estimate.converged &= rtol > rounding or not any_lane(wanted)
    rounding += DBL_EPSILON / 4 * sqrt(<double> normals.dim)
    estimate.error = select(
        wanted, (estimate.error * margin + estimate.value * rounding) * units, zero()
    )
    estimate.value = select(wanted, estimate.value * units, zero())
    return estimate


cdef inline Estimate moment(
    const Rules* rules, const Normals* normals, const Blends* blend, mask live, double rtol
) noexcept nogil:
    """shift E|Z|^p - (shift - central) E|Z - m|^p, or its counterpart for Student's t."""
    cdef Blended f
    weigh(&f, normals, blend)
    f.exponent = select(blend.df < GAUSSIAN_DF, blend.df * -0.5 + rules.power / 2, zero())
    cdef vec check = blend.central + blend.shift + normals.trace + normals.shift_squared
    cdef mask regular = live & (check < INFINITY) & (blend.shift > 0.0) & (normals.trace > 0.0)
    cdef mask far = regular & (blend.df >= rules.power + SPLIT_MARGIN) & (
        f.shift_weight * normals.shift_squared > f.cov_weight * normals.trace * FAR
    )
    f.blend.central = select(far, blend.shift, blend.central)
    cdef Estimate estimate = integrate_blend(rules, &f, regular, rtol)
    cdef Estimate pair

    far = far & ~(blend.central == blend.shift)
    if any_lane(far):
        f.blend.central = f.blend.shift = blend.shift - blend.central
        f = Blended(normals, f.blend, normals.cov_unit, one(), zero(), zero())
        pair = integrate_blend(rules, &f, far, rtol)
        estimate = Estimate(
            estimate.value - pair.value, estimate.error + pair.error,
            estimate.evaluations + pair.evaluations, estimate.converged and pair.converged,
        )
    if any_lane(live & ~regular):
        settle(normals, blend, check, live & ~regular, rules.power, &estimate)
    return estimate


cdef inline void settle(
    const Normals* normals, const Blends* blend, vec check, mask wanted, double power, Estimate* out
) noexcept nogil:
    """The cases that need no integral: point masses, no weight, and inputs that are not finite."""
    cdef vec value = power_each(normals.shift_squared, power / 2, wanted) * power_each(
        normals.shift_unit, power, wanted
    )
    # For Student's t, `shift` holds a moment of the mixing variable that the integral divides out.
    value = select(blend.df == INFINITY, value * blend.shift, value)
    value = select(blend.shift > 0.0, value, zero())
    out.value = select(wanted, select(check < INFINITY, value, check), out.value)
    out.error = select(
        wanted, select(check < INFINITY, value * ROUNDING, select(is_nan(check), check, zero())),
        out.error,
    )
