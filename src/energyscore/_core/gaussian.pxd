"""Batch loops of the exact scores: bring each form of covariance to an evaluator, and integrate."""

from libc.math cimport INFINITY

from .cholesky cimport Dense, LowRank, evaluate_dense, triangle
from .householder cimport Band, reduce_lanes, reduce_rows, row_offset
from .jobs cimport (
    CANCELLED, DENSE, DENSE_CHOLESKY, DIAGONAL, INVALID, LANE_REDUCTION_LIMIT, LOW_RANK,
    NOT_CONVERGED, SPECTRAL, Blend, GaussianJob, cancelled, row,
)
from .laplace cimport (
    Diagonal, SharedDiagonal, Tridiagonal, evaluate_diagonal, evaluate_shared,
    evaluate_tridiagonal,
)
from .matrices cimport Intake, check_intake, choose_unit, clip, load_lanes, load_rows
from .moment cimport SHARED_SIZE, Normal, moment
from .products cimport multiply
from .quadrature cimport NODE_VECTORS, Estimate, node, nodes_of
from .simd cimport (
    LANES, align, any_lane, carve, clear, dot, lanes, one, select, vec, vectors_for, vsqrt, zero,
)
from .structured cimport (
    carve_diagonal, carve_low_rank, load_diagonal, load_low_rank, load_shift, load_variances,
    low_rank_vectors,
)
from .tridiagonal cimport diagonalise, factor_band


cdef enum:
    # A matrix of up to this dimension is quicker in a lane even if the other lanes are empty.
    ALWAYS_IN_LANES = 16


cdef inline int record(
    const GaussianJob* job, Py_ssize_t case, const Normal* normal
) noexcept nogil:
    cdef Estimate estimate = moment(job.rules, normal, <Blend*> row(&job.terms, case), job.rtol)
    row(&job.value, case)[0] = estimate.value
    if job.error.data:
        row(&job.error, case)[0] = estimate.error
        row(&job.evaluations, case)[0] = estimate.evaluations
    return 0 if estimate.converged else NOT_CONVERGED


cdef inline int refuse(GaussianJob* job, Py_ssize_t case) noexcept nogil:
    job.batch.culprit = case
    return INVALID


cdef inline bint in_lanes(const GaussianJob* job) noexcept nogil:
    return job.dim <= ALWAYS_IN_LANES or (
        job.dim <= LANE_REDUCTION_LIMIT and 2 * job.batch.cases > LANES
    )


cdef inline Py_ssize_t matrix_vectors(Py_ssize_t dim) noexcept nogil:
    if dim <= LANE_REDUCTION_LIMIT:
        return (dim + 1) * dim + LANES
    # Never less than for a smaller matrix, which may be given the same workspace.
    return max(row_offset(vectors_for(dim) * LANES), matrix_vectors(LANE_REDUCTION_LIMIT))


cdef inline size_t gaussian_workspace(const GaussianJob* job) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    cdef Py_ssize_t vectors = 2 * vectors_for(dim)
    if job.form == DENSE:
        vectors += matrix_vectors(dim) + 10 * (dim + 1)
    elif job.form == DENSE_CHOLESKY:
        vectors += triangle(dim + 1) + dim
    elif job.form == SPECTRAL:
        vectors += (dim + 16) * vectors_for(dim) + (dim + 8) * NODE_VECTORS
    elif job.form == LOW_RANK:
        vectors += low_rank_vectors(dim, job.rank)
    return vectors * sizeof(vec) + 64


cdef struct Group:
    # LANES dense cases, reduced together.
    Intake intake
    Normal[LANES] normals
    Band band
    vec* matrix
    vec* pivot
    vec* coupling
    vec* rotated  # the shift in the eigenbasis
    vec* scratch
    double* shift


cdef inline void reduce_group(
    const GaussianJob* job, Py_ssize_t first, int live, Group* group
) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    cdef vec* border = group.matrix + dim * dim
    cdef Py_ssize_t case, k
    cdef int lane
    if live < LANES:
        group.intake.unit = one()
        clear(group.band.diagonal, 2 * dim + 1)
        if in_lanes(job):
            clear(border, dim)
    for lane in range(live):
        case = first + lane
        group.intake.source[lane] = row(&job.matrix, case)
        choose_unit(&group.intake, lane, dim)
        load_shift(job, case, group.shift, &group.normals[lane])
        if not group.normals[lane].shift_squared < INFINITY:
            # The score is settled, but the matrix is still checked.
            clear(<vec*> group.shift, vectors_for(dim))
        if in_lanes(job):
            for k in range(dim):
                lanes(border + k)[lane] = group.shift[k]
        else:
            load_rows(&group.intake, lane, dim, group.matrix)
            reduce_rows(
                group.matrix, group.shift, &group.band, lane, group.scratch, job.batch.cancel
            )
    if in_lanes(job):
        for lane in range(live, LANES):
            group.intake.source[lane] = group.intake.source[0]
            lanes(&group.intake.unit)[lane] = lanes(&group.intake.unit)[0]
        load_lanes(&group.intake, dim, group.matrix)
        reduce_lanes(group.matrix, &group.band, group.pivot, group.scratch)


cdef inline void restore_length(vec* x, Py_ssize_t dim, vec length) noexcept nogil:
    """Hundreds of rotations, each a rounding away from orthogonal, let it drift."""
    cdef vec norm = vsqrt(dot(x, x, dim))
    cdef vec factor = select(norm > 0.0, length / norm, zero())
    cdef Py_ssize_t k
    for k in range(dim):
        x[k] = x[k] * factor


cdef inline int score_dense(GaussianJob* job, vec* free) noexcept nogil:
    cdef Py_ssize_t dim = job.dim
    cdef Group group
    cdef Normal* normal
    cdef Tridiagonal factored
    cdef Diagonal clipped
    cdef vec floor, length
    cdef Py_ssize_t first
    cdef int lane, live, status = 0
    group.matrix = carve(&free, matrix_vectors(dim))
    group.band.dim = dim
    group.band.diagonal = carve(&free, 2 * dim + 1)
    group.band.off = group.band.diagonal + dim
    group.pivot = carve(&free, dim + 1)
    group.coupling = carve(&free, dim)
    group.rotated = carve(&free, dim)
    group.shift = lanes(carve(&free, vectors_for(dim)))
    group.scratch = free
    for first from 0 <= first < job.batch.cases by LANES:
        live = min(<Py_ssize_t> LANES, job.batch.cases - first)
        reduce_group(job, first, live, &group)
        floor = factor_band(&group.band, group.pivot, group.coupling)
        if any_lane(floor < 0.0):
            clear(group.rotated, dim - 1)
            group.rotated[dim - 1] = length = group.band.off[dim]
            diagonalise(&group.band, group.rotated, 1, job.batch.cancel)
            restore_length(group.rotated, dim, length)
        if cancelled(job.batch.cancel):
            return CANCELLED
        for lane in range(live):
            status |= check_intake(&group.intake, lane, dim, &job.tolerance)
            normal = &group.normals[lane]
            normal.dim = dim
            normal.cov_unit = lanes(&group.intake.unit)[lane]
            normal.trace = lanes(&group.intake.trace)[lane]
            normal.floor = lanes(&floor)[lane]
            normal.shared = normal.cancels = False
            if normal.floor >= 0 or normal.trace != normal.trace:
                factored = Tridiagonal(
                    dim, lanes(group.pivot) + lane, lanes(group.coupling) + lane,
                    normal.shift_squared,
                )
                normal.evaluate = evaluate_tridiagonal
                normal.form = &factored
            else:
                clipped = Diagonal(
                    dim, LANES, lanes(group.band.diagonal) + lane, lanes(group.rotated) + lane
                )
                status |= clip(
                    <double*> clipped.var, dim, normal.cov_unit, &job.tolerance, &normal.trace
                )
                normal.floor = 0
                normal.evaluate = evaluate_diagonal
                normal.form = &clipped
            if status & INVALID:
                return refuse(job, first + lane)
            status |= record(job, first + lane, normal)
    return status


cdef inline int score_by_cholesky(GaussianJob* job, vec* free) noexcept nogil:
    """The independent route. Its caller has checked, symmetrised and clipped the matrices."""
    cdef Py_ssize_t dim = job.dim
    cdef Dense dense
    cdef Intake intake
    cdef Normal normal = Normal(evaluate_dense, &dense, dim, 1, 0, 0, 1, 0, False, True)
    cdef Py_ssize_t case, k
    cdef int status = 0
    dense.dim = dim
    dense.shift = lanes(carve(&free, vectors_for(dim)))
    dense.inverse_root = carve(&free, dim)
    dense.packed = free
    dense.cancel = job.batch.cancel
    for case in range(job.batch.cases):
        dense.matrix = intake.source[0] = row(&job.matrix, case)
        choose_unit(&intake, 0, dim)
        normal.cov_unit = lanes(&intake.unit)[0]
        dense.rescale = 1 / (normal.cov_unit * normal.cov_unit)
        normal.trace = 0
        for k in range(dim):
            normal.trace += dense.matrix[k * (dim + 1)] * dense.rescale
        load_shift(job, case, <double*> dense.shift, &normal)
        dense.shift_squared = normal.shift_squared
        status |= record(job, case, &normal)
    return status


cdef inline void share(
    const GaussianJob* job, const double* basis, const Normal* normal, SharedDiagonal* shared,
    vec* columns, vec* damping,
) noexcept nogil:
    """Lay out what the cases of one covariance have in common, for `multiply`."""
    cdef Py_ssize_t dim = job.dim
    cdef Py_ssize_t width = vectors_for(dim)
    cdef Py_ssize_t first, i, k
    cdef int j
    shared.nodes = nodes_of(job.rules, &job.rules.whole, 1 / (SHARED_SIZE * normal.trace))
    shared.diagonal.shift = shared.diagonal.var  # any will do: q is not kept
    evaluate_diagonal(&shared.diagonal, &shared.nodes, &shared.transform)
    for k in range(dim):
        columns[k * width + width - 1] = zero()
        for j in range(NODE_VECTORS):
            damping[k * NODE_VECTORS + j] = one() / (
                node(&shared.nodes, j) * (2 * shared.diagonal.var[k]) + 1.0
            )
    for first from 0 <= first < dim by 8:
        for k in range(dim):
            for i in range(first, min(first + 8, dim)):
                lanes(columns + k * width)[i] = basis[i * dim + k]


cdef inline int score_spectral(GaussianJob* job, vec* free) noexcept nogil:
    """Cases that share a decomposed covariance. Eight at a time, they need two matrix products."""
    cdef Py_ssize_t dim = job.dim
    cdef Py_ssize_t width = vectors_for(dim)
    cdef SharedDiagonal shared
    cdef vec* columns = carve(&free, dim * width)
    cdef vec* damping = carve(&free, dim * NODE_VECTORS)
    cdef vec* shifts = carve(&free, 8 * width)
    cdef vec* rotated = carve(&free, 8 * (width + NODE_VECTORS))
    cdef vec* quadratic = rotated + 8 * width
    cdef const double* basis = NULL
    cdef Normal normal
    cdef Normal[8] own
    cdef Py_ssize_t i, live, case = 0
    cdef int status = 0
    shared.diagonal = carve_diagonal(&free, dim)
    normal.evaluate = evaluate_shared
    normal.form = &shared
    clear(shifts, 8 * width)
    while case < job.batch.cases and not cancelled(job.batch.cancel):
        if row(&job.matrix, case) != basis:
            basis = row(&job.matrix, case)
            if load_variances(row(&job.var, case), dim, 0, <double*> shared.diagonal.var, &normal):
                return refuse(job, case)
            normal.shared = True
            share(job, basis, &normal, &shared, columns, damping)
        live = 0
        while live < 8 and case + live < job.batch.cases and row(&job.matrix, case + live) == basis:
            load_shift(job, case + live, lanes(shifts + live * width), &own[live])
            live += 1
        clear(rotated, 8 * (width + NODE_VECTORS))
        multiply(rotated, lanes(shifts), 1, width * LANES, columns, dim, 8, width, 0)
        for i in range(8 * width):
            shifts[i] = rotated[i] * rotated[i]
        multiply(quadratic, lanes(shifts), 1, width * LANES, damping, dim, 8, NODE_VECTORS, 0)
        for i in range(live):
            shared.diagonal.shift = lanes(rotated + i * width)
            shared.quadratic = quadratic + i * NODE_VECTORS
            normal.shift_unit = own[i].shift_unit
            normal.shift_squared = own[i].shift_squared
            status |= record(job, case + i, &normal)
        clear(shifts, 8 * width)
        case += live
    return status


cdef inline int score_structured(GaussianJob* job, vec* free) noexcept nogil:
    cdef Diagonal diagonal = carve_diagonal(&free, job.dim)
    cdef LowRank low_rank
    cdef Normal normal
    cdef Py_ssize_t case
    cdef int status = 0
    if job.form == LOW_RANK:
        low_rank = carve_low_rank(&free, job, &diagonal)
    for case in range(job.batch.cases):
        if (
            load_diagonal(job, case, &diagonal, &normal) if job.form == DIAGONAL
            else load_low_rank(job, case, &diagonal, &low_rank, &normal)
        ):
            return refuse(job, case)
        status |= record(job, case, &normal)
    return status


cdef inline int gaussian(GaussianJob* job) noexcept nogil:
    cdef vec* free = align(job.batch.workspace)
    if job.form == DENSE:
        return score_dense(job, free)
    if job.form == DENSE_CHOLESKY:
        return score_by_cholesky(job, free)
    if job.form == SPECTRAL:
        return score_spectral(job, free)
    return score_structured(job, free)
