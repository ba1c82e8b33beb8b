"""Elementary functions, and scaling by powers of two."""

from libc.math cimport ilogb, ldexp, pow, sqrt

from .quadrature cimport NODE_VECTORS
from .simd cimport low_bits_as_exponent, select, splat, vec, vlog, vmax, vmin, vsqrt, zero


cdef extern from *:
    # Adding 1.5 * 2^52 rounds to an integer, which then stands in the low bits. The 1023 is the
    # exponent bias.
    const double ROUNDER "(0x1.8p52 + 1023)"
    # log 2 in two parts; the first is short enough for its integer multiples to be exact.
    const double LOG2_HIGH "0x1.62e42feep-1"
    const double LOG2_LOW "0x1.a39ef35793c76p-33"
    const double LOG2_E "1.4426950408889634"
    # exp is a normal number up to this argument, of either sign.
    const double EXP_RANGE "708.0"
    # Below minus this, expm1 is -1; going further would only make slow subnormal numbers.
    const double EXPM1_RANGE "50.0"
    # Lengths within this factor of 1 need no rescaling: their eighth powers are far from overflow.
    const double SAFE_RANGE "0x1p50"


cdef inline vec reduce_exp(vec x, vec* power_of_two) noexcept nogil:
    """The r, at most log(2) / 2 in size, for which exp(x) = power_of_two exp(r)."""
    cdef vec rounded = x * LOG2_E + ROUNDER
    cdef vec k = rounded - ROUNDER
    power_of_two[0] = low_bits_as_exponent(rounded)
    return x - k * LOG2_HIGH - k * LOG2_LOW


cdef inline vec small_expm1(vec r) noexcept nogil:
    """Taylor's series to r^13, by Estrin's scheme: the core is bound by latency."""
    cdef vec r2 = r * r
    cdef vec r4 = r2 * r2
    cdef vec low = (r * (1.0 / 120) + 1.0 / 24) * r2 + (r * (1.0 / 6) + 0.5)
    cdef vec middle = (r * (1.0 / 362880) + 1.0 / 40320) * r2 + (r * (1.0 / 5040) + 1.0 / 720)
    cdef vec high = (r * (1.0 / 6227020800.0) + 1.0 / 479001600) * r2 + (
        r * (1.0 / 39916800) + 1.0 / 3628800
    )
    return ((high * r4 + middle) * r4 + low) * r2 + r


cdef inline vec vexp(vec x) noexcept nogil:
    cdef vec scale
    cdef vec r = reduce_exp(vmax(x, splat(-EXP_RANGE)), &scale)
    return scale * small_expm1(r) + scale


cdef inline void expm1_each(vec* x, int count) noexcept nogil:
    """In place, on up to NODE_VECTORS vectors; stage by stage, so that their latencies overlap."""
    cdef vec[NODE_VECTORS] scale
    cdef int j
    for j in range(count):
        x[j] = reduce_exp(vmax(x[j], splat(-EXPM1_RANGE)), &scale[j])
    for j in range(count):
        x[j] = scale[j] * small_expm1(x[j]) + (scale[j] - 1.0)


cdef inline vec vpow(vec x, double exponent) noexcept nogil:
    """x^exponent for x >= 0 and exponent > 0."""
    if exponent == 0.5:
        return vsqrt(x)
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    return general_power(x, exponent)


cdef inline vec general_power(vec x, double exponent) noexcept nogil:
    cdef vec log = vlog(x) * exponent
    # In the second branch x is zero, or the result overflows.
    return select(
        (x > 0.0) & (log < EXP_RANGE),
        vexp(vmin(log, splat(EXP_RANGE))),
        select(x <= 0.0, zero(), log * 1e308),
    )


cdef inline double power_of(double x, double exponent) noexcept nogil:
    if exponent == 0.5:
        return sqrt(x)
    return x if exponent == 1 or x == 1 else pow(x, exponent)


cdef inline double nearest_unit(double length) noexcept nogil:
    """A power of two near a positive, finite `length`. Its inverse is finite."""
    return ldexp(1, min(max(ilogb(length), -1000), 1000))


cdef inline double unit_of(double length) noexcept nogil:
    """The nearest unit, or 1 if that is safe."""
    if 1 / SAFE_RANGE < length < SAFE_RANGE or not length > 0:
        return 1
    return nearest_unit(length)


cdef inline double unit_of_variance(double variance) noexcept nogil:
    """The same for a standard deviation; the inverse of its square is finite."""
    if 1 / (SAFE_RANGE * SAFE_RANGE) < variance < SAFE_RANGE * SAFE_RANGE or not variance > 0:
        return 1
    return ldexp(1, min(max(ilogb(variance) // 2, -500), 500))
