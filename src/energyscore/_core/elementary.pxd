"""Elementary functions, and scaling by powers of two."""

from libc.math cimport ilogb, ldexp, pow, sqrt

from .simd cimport (
    low_bits_as_exponent, select, splat, vec, vlog, vmax, vmin, vsqrt, zero,
)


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
    # Lengths within this factor of 1 need no rescaling: their eighth powers are far from overflow.
    const double SAFE_RANGE "0x1p50"


cdef inline vec exp_parts(vec x, vec* power_of_two) noexcept nogil:
    """Return f such that exp(x) = power_of_two (1 + f). xsimd's own is three times slower."""
    x = vmax(x, splat(-EXP_RANGE))
    cdef vec rounded = x * LOG2_E + ROUNDER
    cdef vec k = rounded - ROUNDER
    cdef vec r = x - k * LOG2_HIGH - k * LOG2_LOW
    cdef vec r2 = r * r
    # Taylor's series to r^13, split by parity to halve the chain of dependent operations.
    cdef vec even = r2 * (1.0 / 479001600) + 1.0 / 3628800
    cdef vec odd = r2 * (1.0 / 6227020800.0) + 1.0 / 39916800
    even = (((even * r2 + 1.0 / 40320) * r2 + 1.0 / 720) * r2 + 1.0 / 24) * r2 + 0.5
    odd = (((odd * r2 + 1.0 / 362880) * r2 + 1.0 / 5040) * r2 + 1.0 / 120) * r2 + 1.0 / 6
    power_of_two[0] = low_bits_as_exponent(rounded)
    return (odd * r + even) * r2 + r


cdef inline vec vexp(vec x) noexcept nogil:
    cdef vec scale
    cdef vec fraction = exp_parts(x, &scale)
    return scale * fraction + scale


cdef inline vec vexpm1(vec x) noexcept nogil:
    cdef vec scale
    cdef vec fraction = exp_parts(x, &scale)
    return scale * fraction + (scale - 1.0)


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


cdef inline double unit_of(double length) noexcept nogil:
    """A power of two near a finite `length`, or 1 if that is safe. Its inverse is finite."""
    if 1 / SAFE_RANGE < length < SAFE_RANGE or not length > 0:
        return 1
    return ldexp(1, min(max(ilogb(length), -1000), 1000))


cdef inline double unit_of_variance(double variance) noexcept nogil:
    """The same for a standard deviation; the inverse of its square is finite."""
    if 1 / (SAFE_RANGE * SAFE_RANGE) < variance < SAFE_RANGE * SAFE_RANGE or not variance > 0:
        return 1
    return ldexp(1, min(max(ilogb(variance) // 2, -500), 500))
