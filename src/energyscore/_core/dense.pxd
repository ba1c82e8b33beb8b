"""Dense cases, LANES at a time: reduced to tridiagonal form, and clipped if they need it."""

from libc.math cimport INFINITY

from .gathering cimport locate, next_group
from .householder cimport Band, carve_band, padded_triangle, reduce_lanes, reduce_rows
from .jobs cimport CANCELLED, LANE_REDUCTION_LIMIT, GaussianJob, cancelled, refuse
from .laplace cimport Diagonal, Transform, Tridiagonal, factor_diagonal, factor_tridiagonal
from .matrices cimport Intake, check_intake, clip, load_lanes, load_rows
from .moment cimport Normals, start_normals
from .panels cimport Nodes, unrolled
from .shifts cimport load_shift, load_shifts
from .simd cimport (
    LANES, any_lane, at, bits, carve, clear, dot, lanes, lowest_bit, mask, one, select, vabs, vec,
    vectors_for, vsqrt, zero,
)
from .tridiagonal cimport diagonalise, factor_band


cdef enum:
    # A matrix of up to this dimension is quicker in a lane even if the other lanes are empty.
    ALWAYS_IN_LANES = 16


cdef struct Reduced:
    Normals normals
    Intake intake
    Band band
    int clipped  # the bits of the lanes that go by their eigenvalues
    vec* eigenvalues
    vec* rotated  # the shift in the eigenbasis
    vec* matrix  # left holding the reflectors
    vec* pivot
    vec* coupling
    vec* scratch


cdef inline Tridiagonal factored(const Reduced* group, int lane) noexcept nogil:
    return Tridiagonal(
        group.band.dim, lanes(group.pivot) + lane, lanes(group.coupling) + lane,
        lanes(group.band.off) + lane, at(group.normals.shift_squared, lane),
    )


cdef inline void factor_reduced(
    int vectors, const Reduced* group, const Nodes* nodes, int count, Transform* out
) noexcept nogil:
    cdef Tridiagonal tridiagonal
    cdef Diagonal diagonal
    cdef int i, lane
    for i in range(count):
        lane = nodes[i].lane
        if group.clipped & 1 << lane:
            diagonal = Diagonal(
                group.band.dim, LANES, lanes(group.eigenvalues) + lane, lanes(group.rotated) + lane
            )
            factor_diagonal(vectors, &diagonal, nodes + i, out + i)
        else:
            tridiagonal = factored(group, lane)
            factor_tridiagonal(vectors, &tridiagonal, nodes + i, out + i)


cdef inline void evaluate_reduced(
    const void* group, const Nodes* nodes, int count, Transform* out
) noexcept nogil:
    unrolled(nodes.vectors, factor_reduced, <const Reduced*> group, nodes, count, out)


cdef inline bint in_lanes(const GaussianJob* job) noexcept nogil:
    return job.dim <= ALWAYS_IN_LANES or (
        job.dim <= LANE_REDUCTION_LIMIT and 2 * job.batch.cases > LANES
    )


cdef inline Py_ssize_t matrix_vectors(Py_ssize_t dim) noexcept nogil:
    """Never less than for a smaller matrix, which may be given the same workspace."""
    cdef Py_ssize_t side = min(dim, <Py_ssize_t> LANE_REDUCTION_LIMIT)
    return max((side + 1) * side, padded_triangle(dim + 1))


cdef inline Py_ssize_t reduced_vectors(Py_ssize_t dim) noexcept nogil:
    return matrix_vectors(dim) + 10 * dim + 4


cdef inline void carve_reduced(vec** free, Py_ssize_t dim, Reduced* group) noexcept nogil:
    start_normals(&group.normals, evaluate_reduced, group, dim)
    group.matrix = carve(free, matrix_vectors(dim))
    group.band = carve_band(free, dim)
    group.pivot = carve(free, dim)
    group.coupling = carve(free, dim)
    group.scratch = carve(free, 5 * dim + 2)


cdef inline void reduce_side_by_side(
    const GaussianJob* job, Py_ssize_t first, int live, Reduced* group
) noexcept nogil:
    cdef Py_ssize_t k, dim = job.dim
    cdef vec* border = group.matrix + dim * dim
    load_shifts(job, first, live, border, group.scratch, &group.normals)
    cdef mask finite = group.normals.shift_squared < INFINITY
    if any_lane(~finite):  # the score is settled, but the matrix is still checked
        for k in range(dim):
            border[k] = select(finite, border[k], zero())
    load_lanes(&group.intake, dim, group.matrix)
    reduce_lanes(
        group.matrix, &group.band, group.scratch, next_group(&job.matrix, &job.batch, first)
    )


cdef inline void reduce_one_by_one(
    const GaussianJob* job, Py_ssize_t first, int live, Reduced* group
) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    cdef vec* shift = group.scratch + 4 * vectors_for(dim)
    cdef Intake* intake = &group.intake
    cdef int lane
    intake.unit = one()
    intake.trace = intake.asymmetry = intake.norm_squared = intake.variables = zero()
    clear(group.band.diagonal, dim)
    clear(group.band.off, dim + 1)
    for lane in range(live):
        load_shift(job, first + lane, lanes(shift), &group.normals, lane)
        if not at(group.normals.shift_squared, lane) < INFINITY:
            clear(shift, vectors_for(dim))
        load_rows(intake, lane, dim, group.matrix)
        reduce_rows(group.matrix, lanes(shift), &group.band, lane, group.scratch, job.batch.cancel)


cdef inline int clip_indefinite(
    const GaussianJob* job, Reduced* group, mask indefinite, int* status
) noexcept nogil:
    """Give these lanes their clipped eigenvalues. Returns the bits of those beyond tolerance."""
    cdef Py_ssize_t k, dim = job.dim
    cdef vec* free = group.scratch
    cdef Band spectrum = carve_band(&free, dim)
    cdef vec* shift = free
    cdef vec trace = zero()
    for k in range(dim):
        spectrum.diagonal[k] = group.band.diagonal[k]
        spectrum.off[k + 1] = group.band.off[k + 1]
        shift[k] = zero()
    shift[dim - 1] = one()
    diagonalise(&spectrum, shift, 1, job.batch.cancel)
    cdef int invalid = clip(
        spectrum.diagonal, dim, &group.intake, indefinite, &job.tolerance, status
    )
    # Hundreds of rotations, each a rounding away from orthogonal, let the length drift.
    cdef vec length = vabs(group.band.off[dim]) / vsqrt(dot(shift, shift, dim))
    for k in range(dim):
        shift[k] = shift[k] * length
        trace = trace + spectrum.diagonal[k]
    group.normals.trace = select(indefinite, trace, group.normals.trace)
    group.normals.floor = select(indefinite, zero(), group.normals.floor)
    group.eigenvalues = spectrum.diagonal
    group.rotated = shift
    return invalid


cdef inline int load_reduced(
    GaussianJob* job, Py_ssize_t first, int live, Reduced* group
) noexcept nogil:
    cdef Normals* normals = &group.normals
    cdef int status = 0
    locate(group.intake.source, &job.matrix, first, live)
    if in_lanes(job):
        reduce_side_by_side(job, first, live, group)
    else:
        reduce_one_by_one(job, first, live, group)
    cdef int invalid = check_intake(&group.intake, job.dim, &job.tolerance)
    normals.cov_unit = group.intake.unit
    normals.trace = group.intake.trace
    normals.floor = factor_band(&group.band, group.pivot, group.coupling)
    cdef mask indefinite = normals.floor < 0.0
    if job.dim > 1:
        indefinite = indefinite | (group.intake.variables == 1.0)
    indefinite = indefinite & (normals.trace == normals.trace)
    group.clipped = bits(indefinite)
    if group.clipped:
        invalid |= clip_indefinite(job, group, indefinite, &status)
    if cancelled(job.batch.cancel):
        return CANCELLED
    return refuse(&job.batch, first + lowest_bit(invalid)) if invalid else status
