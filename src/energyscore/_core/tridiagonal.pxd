"""Factors and eigenvalues of tridiagonal matrices, one in each lane."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY

from .householder cimport NEGLIGIBLE_SQUARE, Band
from .jobs cimport cancelled
from .simd cimport (
    any_lane, lane_max, mask, one, select, splat, vabs, vec, vmax, vmin, vsqrt, with_sign, zero,
)


cdef enum:
    # Sweeps allowed for one eigenvalue. Wilkinson's shift converges cubically and always.
    MOST_SWEEPS = 60


cdef inline vec factor_band(const Band* band, vec* pivot, vec* coupling) noexcept nogil:
    """Factor as L diag(pivot) L'.

    Returns 1 / tr(inverse), a floor under the eigenvalues, or -1 where a pivot is negative.
    """
    cdef vec lowest = band.diagonal[0]
    cdef vec inverse_trace = zero()
    cdef vec row_square = one()  # of the inverse of L
    cdef vec inverse, square
    cdef Py_ssize_t k
    pivot[0] = lowest
    for k in range(band.dim):
        inverse = one() / vabs(pivot[k])
        inverse_trace = inverse_trace + row_square * inverse
        if k + 1 < band.dim:
            square = band.off[k + 1] * band.off[k + 1]
            coupling[k + 1] = select(square > 0.0, square * inverse, zero())
            pivot[k + 1] = band.diagonal[k + 1] - coupling[k + 1]
            row_square = row_square * coupling[k + 1] * inverse + 1.0
            lowest = vmin(lowest, pivot[k + 1])
    return select(
        lowest < 0.0, splat(-1), select(inverse_trace < INFINITY, one() / inverse_trace, zero())
    )


cdef inline void diagonalise(
    Band* band, vec* basis, Py_ssize_t length, const int* cancel
) noexcept nogil:
    """Implicit QL iteration: leave the eigenvalues on the diagonal.

    The rotations also mix the dim rows of `basis`, each `length` long. A lane that is not iterating
    is left untouched, so its result does not depend on its neighbours.
    """
    cdef Py_ssize_t dim = band.dim
    cdef vec floor = zero()
    cdef vec end, size
    cdef Py_ssize_t first, k, _sweep
    for k in range(dim):
        floor = vmax(floor, vabs(band.diagonal[k]))
    floor = vmax(floor * 0.125, splat(NEGLIGIBLE_SQUARE ** 0.25))
    for first in range(dim - 1):
        if cancelled(cancel):
            return
        for _sweep in range(MOST_SWEEPS):
            end = splat(dim - 1)
            for k in range(dim - 2, first - 1, -1):
                size = vmax(vabs(band.diagonal[k]) + vabs(band.diagonal[k + 1]), floor)
                end = select(vabs(band.off[k + 1]) > size * (DBL_EPSILON / 4), end, splat(k))
            if not any_lane(end > <double> first):
                break
            sweep(band, first, end, basis, length)


cdef inline void sweep(
    Band* band, Py_ssize_t first, vec end, vec* basis, Py_ssize_t length
) noexcept nogil:
    """Chase a bulge from row `end`, which differs by lane, up to row `first`."""
    cdef vec* d = band.diagonal
    cdef vec* e = band.off + 1
    cdef Py_ssize_t last = <Py_ssize_t> lane_max(end)
    cdef vec gap = (d[first + 1] - d[first]) * 0.5
    cdef vec square = e[first] * e[first]
    cdef vec shift = d[first] - square / (gap + with_sign(vsqrt(gap * gap + square), gap))
    cdef vec target = d[last] - shift
    cdef vec sine = one()
    cdef vec cosine = one()
    cdef vec moved = zero()  # what the last rotation takes from the next diagonal entry
    cdef vec bulge, kept, radius, inverse, lower, mixed
    cdef mask active, turns
    cdef Py_ssize_t i
    for i in range(last - 1, first - 1, -1):
        active = end > <double> i
        bulge = sine * e[i]
        kept = cosine * e[i]
        square = bulge * bulge + target * target
        turns = active & (square > NEGLIGIBLE_SQUARE)
        radius = vsqrt(square)
        inverse = one() / radius
        sine = select(turns, bulge * inverse, zero())
        cosine = select(turns, target * inverse, one())
        e[i + 1] = select(active, select(end > <double> (i + 1), radius, zero()), e[i + 1])
        lower = d[i + 1] - moved
        mixed = (d[i] - lower) * sine + cosine * (kept + kept)
        moved = sine * mixed
        d[i + 1] = lower + moved
        target = select(active, cosine * mixed - kept, d[i] - shift)
        rotate(basis + i * length, length, sine, cosine)
        sine = select(active, sine, one())
    d[first] = d[first] - moved
    e[first] = select(end > <double> first, target, e[first])


cdef inline void rotate(vec* rows, Py_ssize_t length, vec sine, vec cosine) noexcept nogil:
    cdef vec upper, lower
    cdef Py_ssize_t k
    for k in range(length):
        upper = rows[k]
        lower = rows[length + k]
        rows[k] = cosine * upper - sine * lower
        rows[length + k] = sine * upper + cosine * lower
