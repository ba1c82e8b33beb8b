"""From a Laplace transform to a score: the integrand, its scales and its units."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt

from .elementary cimport expm1_each, power_of
from .jobs cimport FEW_DIMENSIONS, Blend, Rules
from .laplace cimport Evaluator, Transform
from .quadrature cimport (
    NODE_VECTORS, Estimate, Integrand, Nodes, Samples, integrate, node, unrolled,
)
from .simd cimport LANES, lanes, splat, vec, vlog1p, vmin


cdef extern from *:
    # Beyond this ratio of |m|^2 to tr S, no one panel sees both; each term gets its own integral.
    const double FAR "16.0"
    # E|Z|^2 / tr S for a calibrated forecast. Cases near it use the same nodes if they share S.
    const double SHARED_SIZE "2.0"
    # Below this share of the trace, an eigenvalue defeats the whole-axis panel in few dimensions.
    const double HOPELESS "1e-7"
    # A calibrated forecast rarely has t q above this plus its dimension.
    const double OUTLYING "3.0"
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


cdef struct Normal:
    # N(m, S), with S in units of cov_unit^2 and m in units of shift_unit.
    Evaluator evaluate
    const void* form
    Py_ssize_t dim
    double cov_unit
    double trace
    double floor  # at most the smallest eigenvalue
    double shift_unit
    double shift_squared
    bint shared  # the evaluator knows the transform at the nodes of SHARED_SIZE
    bint cancels  # the evaluator subtracts, so it resolves eigenvalues only to eps tr S


cdef struct Blended:
    # The integrand's context. Its t is in the units of the larger of S and m.
    const Normal* normal
    Blend blend
    double cov_weight
    double shift_weight
    double exponent  # of Student's factor; zero for a Gaussian


cdef inline void sample_blend(const void* context, const Nodes* nodes, Samples* out) noexcept nogil:
    cdef const Blended* f = <const Blended*> context
    cdef Nodes weighted = Nodes(nodes.panel, nodes.scale * f.cov_weight, nodes.vectors)
    cdef Transform transform
    f.normal.evaluate(f.normal.form, &weighted, &transform)
    unrolled(nodes.vectors, blend_transform, f, nodes, &transform, out)


cdef inline void blend_transform(
    int vectors, const Blended* f, const Nodes* nodes, const Transform* transform, Samples* out
) noexcept nogil:
    cdef vec[NODE_VECTORS] log_factor
    cdef Blend blend = f.blend
    cdef vec lost
    cdef int j
    for j in range(vectors):
        log_factor[j] = node(nodes, j) * -f.shift_weight * transform.quadratic[j]
    out.severity = severity(f.normal.dim, last_exponent(f, nodes, transform))
    if f.exponent:
        for j in range(vectors):
            log_factor[j] = log_student_factor(log_factor[j], f.blend.df, f.exponent)
    expm1_each(log_factor, vectors)
    for j in range(vectors):
        lost = log_factor[j] * blend.shift
        out.value[j] = transform.deficit[j] * blend.central - transform.central[j] * lost
        out.envelope[j] = transform.central[j] * (lost + (2 * blend.shift - blend.central))


cdef inline double last_exponent(
    const Blended* f, const Nodes* nodes, const Transform* transform
) noexcept nogil:
    """t q at the last node."""
    cdef int last = nodes.vectors * LANES - 1
    return nodes.scale * nodes.panel.node[last] * f.shift_weight * lanes(transform.quadratic)[last]


cdef inline vec log_student_factor(vec minus_tq, double df, double exponent) noexcept nogil:
    return vlog1p(vmin(minus_tq * (-2 / df), splat(1e300))) * exponent


cdef inline double weigh(Blended* f, bint with_shift) noexcept nogil:
    """Bring S and m to one unit, and return it."""
    cdef const Normal* normal = f.normal
    f.cov_weight = 1
    f.shift_weight = with_shift
    if normal.cov_unit == normal.shift_unit or not with_shift or normal.shift_squared == 0:
        return normal.cov_unit
    if normal.trace == 0:
        return normal.shift_unit
    cdef double unit = max(normal.cov_unit, normal.shift_unit)
    f.cov_weight = (normal.cov_unit / unit) * (normal.cov_unit / unit)
    f.shift_weight = (normal.shift_unit / unit) * (normal.shift_unit / unit)
    return unit


cdef inline int severity(Py_ssize_t dim, double half_mahalanobis) noexcept nogil:
    """Singularities reach further where many coincide, or where a shift makes one essential."""
    if dim > SOME_DIMENSIONS or half_mahalanobis > OUTLYING + dim:
        return 2
    return dim > FEW_DIMENSIONS


cdef inline Estimate integrate_blend(
    const Rules* rules, const Blended* f, double unit, double rtol
) noexcept nogil:
    cdef const Normal* normal = f.normal
    cdef double spread = f.cov_weight * normal.trace
    cdef double shift = f.shift_weight * normal.shift_squared
    # Student's factor has a singularity at t = -df / (2 |m|^2).
    cdef double size = spread + (shift * max(1.0, 2 / f.blend.df) if f.exponent else shift)
    cdef bint hopeless = normal.dim <= FEW_DIMENSIONS + 1 and normal.floor < HOPELESS * normal.trace
    if normal.shared and size <= 2 * SHARED_SIZE * spread:
        size = SHARED_SIZE * spread
    cdef Integrand integrand = Integrand(
        sample_blend, f, f.blend.central, 1 / size, f.cov_weight * normal.floor,
        4 * DBL_EPSILON * size if normal.cancels else 0,
    )
    cdef double rounding = ROUNDING if rules.power == 1 else POWER_ROUNDING
    cdef double margin = TIGHT_MARGIN if rtol < LOOSE_RTOL else LOOSE_MARGIN
    cdef Estimate estimate = integrate(
        rules, &integrand, max(rtol - rounding, ROUNDING / 8) / margin,
        not hopeless or rtol > LOOSE_RTOL or shift > FAR * spread,
    )
    estimate.error *= margin
    cdef double units = power_of(size, rules.power / 2) * power_of(unit, rules.power)
    estimate.error += (rounding + DBL_EPSILON / 4 * sqrt(<double> normal.dim)) * estimate.value
    estimate.converged &= rtol > rounding
    estimate.value *= units
    estimate.error *= units
    return estimate


cdef inline Estimate moment(
    const Rules* rules, const Normal* normal, const Blend* blend, double rtol
) noexcept nogil:
    """shift E|Z|^p - (shift - central) E|Z - m|^p, or its counterpart for Student's t."""
    cdef double half_power = rules.power / 2
    cdef Blended f = Blended(
        normal, blend[0], 1, 1, half_power - blend.df / 2 if blend.df < GAUSSIAN_DF else 0
    )
    cdef double unit = weigh(&f, True)
    cdef Estimate far, central
    cdef double check = blend.central + blend.shift + normal.trace + normal.shift_squared
    if not check < INFINITY or blend.shift == 0:
        return Estimate(0 if check < INFINITY else check, 0 if check == check else check, 0, True)
    if normal.trace == 0:
        return point_mass(normal, blend, rules.power)
    if (
        f.shift_weight * normal.shift_squared <= FAR * f.cov_weight * normal.trace
        or blend.df < rules.power + SPLIT_MARGIN
    ):
        return integrate_blend(rules, &f, unit, rtol)

    f.blend.central = blend.shift
    far = integrate_blend(rules, &f, unit, rtol)
    if blend.central == blend.shift:
        return far
    f.blend.central = f.blend.shift = blend.shift - blend.central
    f.exponent = 0
    unit = weigh(&f, False)
    central = integrate_blend(rules, &f, unit, rtol)
    return Estimate(
        far.value - central.value, far.error + central.error,
        far.evaluations + central.evaluations, far.converged and central.converged,
    )


cdef inline Estimate point_mass(
    const Normal* normal, const Blend* blend, double power
) noexcept nogil:
    cdef double value = power_of(normal.shift_squared, power / 2) * power_of(
        normal.shift_unit, power
    )
    # For Student's t, `shift` holds a moment of the mixing variable that the integral divides out.
    if blend.df == INFINITY:
        value *= blend.shift
    return Estimate(value, ROUNDING * value, 0, True)
