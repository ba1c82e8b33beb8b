"""Kummer's function 1F1(-s; b; -x), which gives the moments of a noncentral chi variable.

If Y is gamma distributed with shape b + K and K is Poisson with mean x, it is E Y^s over its value
at x = 0.
"""

from libc.math cimport exp, expm1, log, log1p, pow, sqrt

from .gathering cimport gather
from .jobs cimport KummerJob, row
from .simd cimport LANES, any_lane, lane_max, lanes, one, select, splat, vec, zero


cdef extern from *:
    # From this mean b + x, the expansion about it reaches 1e-17 within EXPANSION_TERMS.
    const double LARGE_MEAN "200.0"


cdef enum:
    EXPANSION_TERMS = 48
    SERIES_TERMS = 400  # above series_length(LARGE_MEAN, s) for every s that the facade passes


cdef inline int series_length(double x, double s) noexcept nogil:
    """The Poisson weights beyond this many terms sum to less than 1e-17."""
    return min(<int> (x + 9 * sqrt(x) + 14 + max(s, 0.0)), <int> SERIES_TERMS - 1)


cdef inline vec expansion(vec x, double b, double s) noexcept nogil:
    """E (Y / mean)^s - 1, from the central moments of Y by their recurrence."""
    cdef vec step = one() / (x + b)
    cdef vec variance = (x * step + 1.0) * step
    cdef vec before = zero()
    cdef vec previous = one()
    cdef vec current = zero()
    cdef vec total = zero()
    cdef vec following
    cdef double binomial = s
    cdef int n
    for n in range(1, EXPANSION_TERMS):
        following = (
            current * step * 2.0 + previous * variance
            - (previous + before) * (step * step * (n - 1.0))
        ) * <double> n
        before = previous
        previous = current
        current = following
        binomial *= (s - n) / (n + 1)
        total = total + current * binomial
    return total


cdef inline double log_central(double b, double s) noexcept nogil:
    """log(Gamma(b + s) / (Gamma(b) b^s)), by stepping b up to where the expansion holds."""
    cdef long double ratio = 1
    cdef double shifted = b
    while shifted < LARGE_MEAN:
        ratio *= shifted / (<long double> shifted + s)
        shifted += 1
    cdef vec rest = expansion(zero(), shifted, s)
    return log(<double> ratio * pow(shifted / b, s)) + log1p(lanes(&rest)[0])


cdef inline int kummer(KummerJob* job) noexcept nogil:
    """1F1 - 1 for s > 0, where the difference matters near x = 0; 1F1 itself for s < 0."""
    cdef double s = job.exponent
    cdef double b = job.half_dim
    cdef double central = log_central(b, s)
    cdef double[SERIES_TERMS] ratio, reciprocal
    cdef long double product = 1
    cdef vec x, small, top, bottom, term, rest
    cdef double at, tail
    cdef double* out
    cdef Py_ssize_t first
    cdef int lane, live, k, length, known = 1
    ratio[0] = s < 0
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        gather(&x, &job.x, first, live, 0, 1)
        small = select(x + b < LARGE_MEAN, x, zero())
        length = series_length(lane_max(small), s)
        while known <= length:
            product *= 1 + s / (<long double> b + (known - 1))
            ratio[known] = product - (s > 0)
            reciprocal[known] = 1.0 / known
            known += 1
        # Summing the Poisson weights alongside, in place of exp(-x), cancels their rounding.
        top = splat(ratio[length])
        bottom = one()
        for k in range(length, 0, -1):
            term = small * reciprocal[k]
            top = top * term + ratio[k - 1]
            bottom = bottom * term + 1.0
        top = top / bottom
        rest = expansion(x, b, s) if any_lane(~(x + b < LARGE_MEAN)) else zero()
        for lane in range(live):
            at = lanes(&x)[lane]
            out = row(&job.value, first + lane)
            if at + b < LARGE_MEAN:
                out[0] = lanes(&top)[lane]
                continue
            tail = log1p(lanes(&rest)[lane]) - central
            if s > 0 and at < b:
                out[0] = expm1(s * log1p(at / b) + tail)
            else:
                out[0] = pow(1 + at / b, s) * exp(tail) - (s > 0)
    return 0
