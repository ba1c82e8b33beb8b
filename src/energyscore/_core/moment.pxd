"""From a Laplace transform to a score: the integrand, its scales and its units."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt

from .elementary cimport power_of, vexpm1
from .jobs cimport Blend, Rules
from .laplace cimport Evaluator, Transform
from .quadrature cimport NODE_VECTORS, Estimate, Integrand, Nodes, Samples, integrate, node
from .simd cimport splat, vec, vlog1p, vmin


cdef extern from *:
    # Beyond this ratio of |m|^2 to tr S, no one panel sees both; each term gets its own integral.
    const double FAR "16.0"
    # The two integrals are subtracted, which is safe while Student's tails are this light.
    const double SPLIT_MARGIN "1.0"
    # Above this, Student's t is a Gaussian to double precision.
    const double GAUSSIAN_DF "1e20"
    # The rounding of one integral, to which eps sqrt(dim) / 4 is added for its determinant.
    const double ROUNDING "(16 * 0x1p-52)"


cdef enum:
    # Up to this dimension the singularities of a transform are mild: see Integrand.clustered.
    FEW_DIMENSIONS = 4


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
    bint shared  # keep to few sets of nodes, which the evaluator remembers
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
    cdef vec[NODE_VECTORS] log_factor
    cdef vec lost
    cdef int j, vectors = nodes.vectors
    f.normal.evaluate(f.normal.form, &weighted, &transform)
    for j in range(NODE_VECTORS):
        if j == vectors:
            break
        log_factor[j] = node(nodes, j) * -f.shift_weight * transform.quadratic[j]
    if f.exponent:
        for j in range(vectors):
            log_factor[j] = log_student_factor(log_factor[j], f.blend.df, f.exponent)
    for j in range(NODE_VECTORS):
        if j == vectors:
            break
        lost = vexpm1(log_factor[j]) * f.blend.shift
        out.value[j] = transform.deficit[j] * f.blend.central - transform.central[j] * lost
        out.envelope[j] = transform.central[j] * (lost + (2 * f.blend.shift - f.blend.central))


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


cdef inline Estimate integrate_blend(
    const Rules* rules, const Blended* f, double unit, double rtol
) noexcept nogil:
    cdef const Normal* normal = f.normal
    cdef double spread = f.cov_weight * normal.trace
    cdef double shift = f.shift_weight * normal.shift_squared
    # Student's factor has a singularity at t = -df / (2 |m|^2).
    cdef double size = spread + (shift * max(1.0, 2 / f.blend.df) if f.exponent else shift)
    if normal.shared and size <= 2 * FAR * spread:
        size = spread * nearest_power_of_two(size, spread)
    cdef Integrand integrand = Integrand(
        sample_blend, f, f.blend.central, 1 / size, f.cov_weight * normal.floor,
        normal.dim > FEW_DIMENSIONS, 4 * DBL_EPSILON * size if normal.cancels else 0,
    )
    cdef Estimate estimate = integrate(rules, &integrand, max(rtol - ROUNDING, ROUNDING / 8) / 2)
    cdef double units = power_of(size, rules.power / 2) * power_of(unit, rules.power)
    estimate.error += (ROUNDING + DBL_EPSILON / 4 * sqrt(<double> normal.dim)) * estimate.value
    estimate.converged &= rtol > ROUNDING
    estimate.value *= units
    estimate.error *= units
    return estimate


cdef inline double nearest_power_of_two(double size, double spread) noexcept nogil:
    """To size / spread, between 1 and 32; without branches, which would be mispredicted."""
    cdef int exponent = 0
    cdef int k
    for k in range(5):
        exponent += size > 1.4 * (1 << k) * spread
    return 1 << exponent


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
