"""Dense covariances on their way in: scaled, symmetrised, checked and clipped."""

from libc.math cimport INFINITY, NAN, fabs

from .elementary cimport unit_of_variance, units_of
from .gathering cimport interleave
from .householder cimport row_offset
from .jobs cimport CLIPPED, Tolerance
from .simd cimport (
    LANES, any_lane, bits, clear, lane_max, lane_sum, lanes, load, load_first, mask, one, pop_lane,
    select, splat, transpose, vabs, vec, vectors_for, vmax, vsqrt, zero,
)


cdef extern from *:
    # Negative eigenvalues within this share of the largest are below the method's own rounding.
    const double HARMLESS "(4 * 0x1p-52)"
    # The reduction does not round a zero eigenvalue to more than this share of the largest.
    const double REDUCTION_NOISE "(64 * 0x1p-52)"


cdef struct Intake:
    # LANES matrices, and what loading them showed.
    const double* source[LANES]
    vec unit  # of standard deviation; the loaded matrices and the fields below are in its square
    vec trace
    vec asymmetry
    vec norm_squared
    vec variables  # how many have any variance


cdef inline double matrix_unit(const double* matrix, Py_ssize_t dim) noexcept nogil:
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(dim):
        largest = max(largest, fabs(matrix[i * (dim + 1)]))
    return unit_of_variance(largest)


cdef inline vec fold(vec lower, vec upper, vec half, Intake* intake) noexcept nogil:
    """The mean of two mirrored entries, noted in the intake's sums."""
    cdef vec mean = lower * half + upper * half
    intake.asymmetry = vmax(intake.asymmetry, vabs(lower - upper) * half)
    intake.norm_squared = intake.norm_squared + mean * mean
    return mean


cdef inline void load_lanes(Intake* intake, Py_ssize_t dim, vec* matrix) noexcept nogil:
    """Fill the lower triangle of a square with one matrix in each lane."""
    cdef Intake sums
    cdef vec largest = zero()
    cdef vec variables = zero()
    cdef vec half = splat(0.5)
    cdef Py_ssize_t i, j
    interleave(matrix, intake.source, 0, dim * dim)
    for i in range(dim):
        largest = vmax(largest, vabs(matrix[i * dim + i]))
        variables = variables + select(matrix[i * dim + i] == 0.0, zero(), one())
    intake.variables = variables
    intake.unit = units_of(largest, unit_of_variance)
    if any_lane(~(intake.unit == 1.0)):
        half = half / (intake.unit * intake.unit)
    sums.trace = sums.asymmetry = sums.norm_squared = zero()
    for i in range(dim):
        for j in range(i + 1):
            matrix[i * dim + j] = fold(matrix[i * dim + j], matrix[j * dim + i], half, &sums)
        sums.trace = sums.trace + matrix[i * dim + i]
    intake.trace = sums.trace
    intake.asymmetry = sums.asymmetry
    intake.norm_squared = sums.norm_squared


cdef inline void load_tile(
    vec* tile, const double* matrix, Py_ssize_t dim, Py_ssize_t top, Py_ssize_t left
) noexcept nogil:
    cdef Py_ssize_t i
    if top + LANES <= dim and left + LANES <= dim:
        for i in range(LANES):
            tile[i] = load(matrix + (top + i) * dim + left)
        return
    clear(tile, LANES)
    for i in range(min(<Py_ssize_t> LANES, dim - top)):
        tile[i] = load_first(matrix + (top + i) * dim + left, min(<Py_ssize_t> LANES, dim - left))


cdef inline void load_rows(Intake* intake, int lane, Py_ssize_t dim, vec* matrix) noexcept nogil:
    """Lay one matrix out for reduce_rows."""
    cdef const double* source = intake.source[lane]
    cdef double unit = matrix_unit(source, dim)
    cdef double rescale = 1 / (unit * unit)
    cdef double trace = 0, variables = 0
    cdef vec[LANES] lower, upper
    cdef Intake sums
    cdef Py_ssize_t down, across, i
    sums.asymmetry = sums.norm_squared = zero()
    for down in range(vectors_for(dim)):
        for across in range(down + 1):
            load_tile(lower, source, dim, down * LANES, across * LANES)
            load_tile(upper, source, dim, across * LANES, down * LANES)
            transpose(upper)
            for i in range(LANES):
                matrix[row_offset(down * LANES) + i * (down + 1) + across] = fold(
                    lower[i], upper[i], splat(rescale / 2), &sums
                )
    for i in range(dim):
        trace += source[i * (dim + 1)] * rescale
        variables += source[i * (dim + 1)] != 0
    lanes(&intake.variables)[lane] = variables
    lanes(&intake.unit)[lane] = unit
    lanes(&intake.trace)[lane] = trace
    lanes(&intake.asymmetry)[lane] = lane_max(sums.asymmetry)
    lanes(&intake.norm_squared)[lane] = lane_sum(sums.norm_squared)


cdef inline int check_intake(
    Intake* intake, Py_ssize_t dim, const Tolerance* tolerance
) noexcept nogil:
    """The bits of the asymmetric and infinite matrices. One with a NaN gets a NaN trace instead."""
    cdef vec asymmetry = intake.asymmetry * 2.0
    cdef mask finite = intake.norm_squared < INFINITY
    # The sum covers one triangle; twice it is at least the squared Frobenius norm.
    cdef int invalid = bits(
        ~finite | (asymmetry > vsqrt(intake.norm_squared * 2.0) * tolerance.noise)
        & (asymmetry * intake.unit * intake.unit > tolerance.absolute)
    )
    cdef int lane, left = bits(~finite)
    cdef Py_ssize_t k
    while left:
        lane = pop_lane(&left)
        lanes(&intake.trace)[lane] = NAN
        for k in range(dim * dim):
            if intake.source[lane][k] != intake.source[lane][k]:
                invalid &= ~(1 << lane)
                break
    return invalid


cdef inline int clip(
    vec* values, Py_ssize_t dim, const Intake* intake, mask wanted, const Tolerance* tolerance,
    int* status,
) noexcept nogil:
    """Set negative eigenvalues to zero, and return the bits of those that are beyond tolerance.

    With one variable, the rounding of the other eigenvalues goes too: the score would feel it.
    """
    cdef vec defect = zero()
    cdef vec norm = zero()
    cdef Py_ssize_t k
    for k in range(dim):
        defect = vmax(defect, -values[k])
        norm = vmax(norm, vabs(values[k]))
    cdef vec least = select(intake.variables == 1.0, norm * REDUCTION_NOISE, zero())
    for k in range(dim):
        values[k] = select(values[k] < least, zero(), values[k])
    wanted = wanted & (intake.trace == intake.trace)
    status[0] |= CLIPPED * any_lane(wanted & (defect > norm * HARMLESS))
    return bits(
        wanted & (defect > norm * tolerance.noise)
        & (defect * intake.unit * intake.unit > tolerance.absolute)
    )
