"""Dense covariances on their way in: scaled, symmetrised, checked, reduced and clipped."""

from libc.math cimport INFINITY, NAN, fabs, sqrt

from .elementary cimport unit_of_variance
from .householder cimport Band, accumulate_reflectors, reduce_lanes, row_offset
from .jobs cimport CLIPPED, INVALID, SpectrumJob, Tolerance, row
from .simd cimport (
    LANES, align, carve, clear, interleave, lane_max, lane_sum, lanes, load, scatter_rows, splat,
    transpose, vabs, vec, vectors_for, vmax, zero,
)
from .tridiagonal cimport diagonalise


cdef extern from *:
    # Negative eigenvalues within this share of the largest are below the method's own rounding.
    const double HARMLESS "(4 * 0x1p-52)"


cdef struct Intake:
    # LANES matrices, and what loading them showed.
    const double* source[LANES]
    vec unit  # of standard deviation; the loaded matrices and the fields below are in its square
    vec trace
    vec asymmetry
    vec norm_squared


cdef inline void choose_unit(Intake* intake, int lane, Py_ssize_t dim) noexcept nogil:
    cdef const double* matrix = intake.source[lane]
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(dim):
        largest = max(largest, fabs(matrix[i * (dim + 1)]))
    lanes(&intake.unit)[lane] = unit_of_variance(largest)


cdef inline vec fold(vec lower, vec upper, vec half, Intake* intake) noexcept nogil:
    """The mean of two mirrored entries, noted in the intake's sums."""
    cdef vec mean = lower * half + upper * half
    intake.asymmetry = vmax(intake.asymmetry, vabs(lower - upper) * half)
    intake.norm_squared = intake.norm_squared + mean * mean
    return mean


cdef inline void load_lanes(Intake* intake, Py_ssize_t dim, vec* matrix) noexcept nogil:
    """Fill the lower triangle of a square with one matrix in each lane."""
    cdef Intake sums
    cdef vec half = splat(0.5) / (intake.unit * intake.unit)
    cdef Py_ssize_t i, j
    interleave(matrix, intake.source, 0, dim * dim)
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
    cdef Py_ssize_t i, j
    if top + LANES <= dim and left + LANES <= dim:
        for i in range(LANES):
            tile[i] = load(matrix + (top + i) * dim + left)
        return
    clear(tile, LANES)
    for i in range(min(<Py_ssize_t> LANES, dim - top)):
        for j in range(min(<Py_ssize_t> LANES, dim - left)):
            lanes(tile + i)[j] = matrix[(top + i) * dim + left + j]


cdef inline void load_rows(Intake* intake, int lane, Py_ssize_t dim, vec* matrix) noexcept nogil:
    """Lay one matrix out for reduce_rows."""
    cdef const double* source = intake.source[lane]
    cdef double rescale = 1 / (lanes(&intake.unit)[lane] * lanes(&intake.unit)[lane])
    cdef double trace = 0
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
    lanes(&intake.trace)[lane] = trace
    lanes(&intake.asymmetry)[lane] = lane_max(sums.asymmetry)
    lanes(&intake.norm_squared)[lane] = lane_sum(sums.norm_squared)


cdef inline int check_intake(
    Intake* intake, int lane, Py_ssize_t dim, const Tolerance* tolerance
) noexcept nogil:
    """INVALID for an asymmetric or infinite matrix. One that holds a NaN gets a NaN trace."""
    cdef double norm_squared = lanes(&intake.norm_squared)[lane]
    cdef double asymmetry = 2 * lanes(&intake.asymmetry)[lane]
    cdef Py_ssize_t k
    if not norm_squared < INFINITY:
        lanes(&intake.trace)[lane] = NAN
        for k in range(dim * dim):
            if intake.source[lane][k] != intake.source[lane][k]:
                return 0
        return INVALID
    # The sum covers one triangle; twice it is at least the squared Frobenius norm.
    if asymmetry == 0 or asymmetry <= tolerance.noise * sqrt(2 * norm_squared):
        return 0
    cdef double unit = lanes(&intake.unit)[lane]
    return 0 if asymmetry * unit * unit <= tolerance.absolute else INVALID


cdef inline int clip(
    double* values, Py_ssize_t dim, double unit, const Tolerance* tolerance, double* trace
) noexcept nogil:
    """Set negative eigenvalues, LANES apart, to zero; and report INVALID or CLIPPED."""
    cdef double lowest = 0
    cdef double norm = 0
    cdef Py_ssize_t k
    trace[0] = 0
    for k in range(dim):
        lowest = min(lowest, values[k * LANES])
        norm = max(norm, fabs(values[k * LANES]))
        values[k * LANES] = max(values[k * LANES], 0.0)
        trace[0] += values[k * LANES]
    if -lowest > tolerance.noise * norm and -lowest * unit * unit > tolerance.absolute:
        return INVALID
    return CLIPPED if -lowest > HARMLESS * norm else 0


cdef inline size_t spectrum_workspace(const SpectrumJob* job) noexcept nogil:
    return sizeof(vec) * (2 * job.dim * job.dim + 7 * job.dim + 2) + 64


cdef inline int spectrum(SpectrumJob* job) noexcept nogil:
    """Eigenvalues, with their signs, and eigenvectors as rows, of small covariances."""
    cdef Py_ssize_t dim = job.dim
    cdef vec* free = align(job.batch.workspace)
    cdef vec* matrix = carve(&free, (dim + 1) * dim)
    cdef vec* basis = carve(&free, dim * dim)
    cdef vec* betas = carve(&free, dim + 1)
    cdef Band band
    cdef Intake intake
    cdef double* values
    cdef double unit, trace
    cdef Py_ssize_t first, k
    cdef int lane, live, status = 0
    band.dim = dim
    band.diagonal = carve(&free, dim)
    band.off = carve(&free, dim + 1)
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        for lane in range(LANES):
            intake.source[lane] = row(&job.matrix, first + min(lane, live - 1))
            choose_unit(&intake, lane, dim)
        load_lanes(&intake, dim, matrix)
        clear(matrix + dim * dim, dim)
        reduce_lanes(matrix, &band, betas, free)
        accumulate_reflectors(matrix, betas, dim, basis)
        diagonalise(&band, basis, dim, job.batch.cancel)
        scatter_rows(&job.vectors, first, live, basis, dim * dim)
        for lane in range(live):
            status |= check_intake(&intake, lane, dim, &job.tolerance)
            unit = lanes(&intake.unit)[lane]
            values = row(&job.values, first + lane)
            for k in range(dim):
                values[k] = lanes(band.diagonal + k)[lane] * unit * unit + (
                    0 * lanes(&intake.trace)[lane]
                )
            status |= clip(lanes(band.diagonal) + lane, dim, unit, &job.tolerance, &trace)
            if status & INVALID:
                job.batch.culprit = first + lane
                return status
    return status
