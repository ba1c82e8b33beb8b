"""The CRPS of a normal distribution or of a mixture of them, with one case in each lane."""

from libc.math cimport INFINITY, M_2_SQRTPI, NAN

from .elementary cimport polynomial, vexp
from .gathering cimport gather, scatter
from .jobs cimport CANCELLED, UnivariateJob, cancelled, is_constant, refuse
from .simd cimport (
    LANES, align, bits, lowest_bit, select, splat, vabs, vec, vmax, vmin, vsqrt, zero,
)


cdef extern from *:
    """
    // From tools/fit_folded_normal.py.
    static const double FOLDED_POLYNOMIAL[15] = {
        0.7978845608028653, -4.999999999999889, 14.947114020049751, -27.60577195815979,
        33.567292158950686, -25.93274159563623, 9.999796734932882, 1.5013005040412644,
        -3.022842777586984, 0.14146938230250605, 0.8199200455570715, 0.07841403662376513,
        -0.44312458479024275, 0.13333083977591464, 0.01983643284207312};
    """
    const double[15] FOLDED_POLYNOMIAL
    const double PIVOT "5.0"
    const double LARGEST_Z "9.0"


cdef inline vec folded_mean(vec mean, vec sigma) noexcept nogil:
    """E|N(mean, sigma^2)|."""
    cdef vec size = vabs(mean)
    cdef vec z = size / sigma
    z = select(z < LARGEST_Z, z, splat(LARGEST_Z))
    return vexp(z * z * -0.5) * polynomial(z / (z + PIVOT), FOLDED_POLYNOMIAL, 15) * sigma + size


cdef inline vec hypotenuse(vec first, vec second) noexcept nogil:
    cdef vec larger = vmax(first, second)
    cdef vec ratio = select(larger > 0.0, vmin(first, second) / larger, zero())
    return larger * vsqrt(ratio * ratio + 1.0)


cdef inline size_t univariate_workspace(const UnivariateJob* job) noexcept nogil:
    return 3 * job.components * sizeof(vec) + 64


cdef inline int univariate(UnivariateJob* job) noexcept nogil:
    cdef Py_ssize_t count = job.components
    cdef vec* mean = align(job.batch.workspace)
    cdef vec* sigma = mean + count
    cdef vec* weight = sigma + count
    cdef bint shared = job.batch.cases > LANES and count > 1 and (
        is_constant(&job.mean) and is_constant(&job.sigma) and is_constant(&job.weights)
    )
    cdef vec obs, score, pairs = zero()
    cdef vec partial
    cdef Py_ssize_t first, k, other
    cdef int invalid, live
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        if first == 0 or not shared:
            gather(mean, &job.mean, first, live, 0, count)
            gather(sigma, &job.sigma, first, live, 0, count)
            gather(weight, &job.weights, first, live, 0, count)
            pairs = zero()
            for k in range(count):
                sigma[k] = sigma[k] + 0.0  # turns -0 into 0
                invalid = bits((sigma[k] < 0.0) | (sigma[k] >= INFINITY))
                if invalid:
                    return refuse(&job.batch, first + lowest_bit(invalid))
                if k and cancelled(job.batch.cancel):
                    return CANCELLED
                partial = weight[k] * sigma[k] * (M_2_SQRTPI / 2)
                for other in range(k):
                    partial = partial + weight[other] * folded_mean(
                        mean[k] - mean[other], hypotenuse(sigma[k], sigma[other])
                    )
                pairs = pairs + weight[k] * partial
        gather(&obs, &job.obs, first, live, 0, 1)
        score = zero()
        for k in range(count):
            score = score + select(
                weight[k] <= 0.0, sigma[k] * 0.0, weight[k] * folded_mean(mean[k] - obs, sigma[k])
            )
        # An overflowed pair term must not pass for a good score.
        partial = select(pairs < INFINITY, score - pairs, splat(NAN))
        scatter(&job.value, first, live, select(score >= INFINITY, score, partial))
    return 0
