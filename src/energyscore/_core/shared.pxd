"""Cases that share a decomposed covariance: LANES of them need two small matrix products."""

from .jobs cimport GaussianJob, refuse, row
from .laplace cimport Diagonal, Transform, evaluate_diagonal
from .moment cimport SHARED_SIZE, Normals, start_normals
from .panels cimport NODE_VECTORS, Nodes, node, nodes_of
from .shifts cimport load_shifts
from .simd cimport LANES, at, carve, clear, lanes, one, splat, vec, zero
from .structured cimport load_variances


cdef enum:
    ROTATED_ROWS = 8  # sums in flight, which hide the latency of each
    NODE_TILE = 3  # vectors of nodes summed together for LANES cases; it divides NODE_VECTORS


cdef struct Shared:
    Normals normals
    Diagonal[LANES] diagonals  # each case in the eigenbasis
    Nodes nodes  # where the transform is known, but for q
    Transform transform
    const double* basis
    vec* var
    vec* damping  # 1 / (1 + 2 t var), at the nodes
    vec* shift  # and then the squares of `rotated`
    vec* rotated


cdef inline void sum_quadratics(const Shared* group, vec** out) noexcept nogil:
    cdef const vec* squares = group.shift
    cdef const vec* damping
    cdef vec[LANES][NODE_TILE] sums
    cdef vec square
    cdef Py_ssize_t k
    cdef int first, lane, j
    for first from 0 <= first < group.nodes.vectors by NODE_TILE:
        for lane in range(LANES):
            clear(sums[lane], NODE_TILE)
        for k in range(group.normals.dim):
            damping = group.damping + k * NODE_VECTORS + first
            for lane in range(LANES):
                square = splat(at(squares[k], lane))
                for j in range(NODE_TILE):
                    sums[lane][j] = sums[lane][j] + damping[j] * square
        for lane in range(LANES):
            for j in range(NODE_TILE):
                out[lane][first + j] = sums[lane][j]


cdef inline void evaluate_shared(
    const void* form, const Nodes* nodes, int count, Transform* out
) noexcept nogil:
    cdef const Shared* group = <const Shared*> form
    cdef vec[NODE_VECTORS] unwanted
    cdef vec* quadratics[LANES]
    cdef int i, j
    if nodes.panel != group.nodes.panel:
        evaluate_diagonal(group.diagonals, nodes, count, out)
        return
    for i in range(LANES):
        quadratics[i] = unwanted
    for i in range(count):
        if nodes[i].scale != group.nodes.scale:
            evaluate_diagonal(group.diagonals, nodes + i, 1, out + i)
            continue
        quadratics[nodes[i].lane] = out[i].quadratic
        for j in range(NODE_VECTORS):
            out[i].central[j] = group.transform.central[j]
            out[i].deficit[j] = group.transform.deficit[j]
    sum_quadratics(group, quadratics)


cdef inline Py_ssize_t shared_vectors(Py_ssize_t dim) noexcept nogil:
    return (3 + NODE_VECTORS) * dim + ROTATED_ROWS


cdef inline void carve_shared(vec** free, Py_ssize_t dim, Shared* group) noexcept nogil:
    cdef int lane
    start_normals(&group.normals, evaluate_shared, group, dim)
    group.normals.shared = True
    group.basis = NULL
    group.var = carve(free, dim)
    group.damping = carve(free, dim * NODE_VECTORS)
    group.shift = carve(free, dim)
    group.rotated = carve(free, dim + ROTATED_ROWS)
    for lane in range(LANES):
        group.diagonals[lane] = Diagonal(dim, LANES, lanes(group.var), lanes(group.rotated) + lane)


cdef inline int share(GaussianJob* job, Py_ssize_t case, Shared* group) noexcept nogil:
    """Work out what the cases of one covariance have in common."""
    cdef Normals* normals = &group.normals
    cdef double* var = lanes(group.shift)
    cdef Py_ssize_t k
    cdef int j
    if load_variances(row(&job.var, case), job.dim, 0, var, normals, 0):
        return refuse(&job.batch, case)
    normals.cov_unit = splat(at(normals.cov_unit, 0))
    normals.trace = splat(at(normals.trace, 0))
    normals.floor = splat(at(normals.floor, 0))
    group.basis = row(&job.matrix, case)
    group.nodes = nodes_of(job.rules, &job.rules.whole, 1 / (SHARED_SIZE * at(normals.trace, 0)), 0)
    for k in range(job.dim):
        group.var[k] = splat(var[k])
        group.rotated[k] = zero()
        for j in range(NODE_VECTORS):
            group.damping[k * NODE_VECTORS + j] = one() / (
                node(&group.nodes, j) * (2 * var[k]) + 1.0
            )
    evaluate_diagonal(group.diagonals, &group.nodes, 1, &group.transform)
    return 0


cdef inline void rotate_shifts(Shared* group, Py_ssize_t dim) noexcept nogil:
    cdef const double* rows[ROTATED_ROWS]
    cdef const vec* shift = group.shift
    cdef vec[ROTATED_ROWS] sums
    cdef Py_ssize_t top, k
    cdef int i
    for top from 0 <= top < dim by ROTATED_ROWS:
        for i in range(ROTATED_ROWS):
            rows[i] = group.basis + min(top + i, dim - 1) * dim
            sums[i] = zero()
        for k in range(dim):
            for i in range(ROTATED_ROWS):
                sums[i] = sums[i] + shift[k] * rows[i][k]
        for i in range(ROTATED_ROWS):
            group.rotated[top + i] = sums[i]
    for k in range(dim):
        group.shift[k] = group.rotated[k] * group.rotated[k]


cdef inline int run_length(const GaussianJob* job, Py_ssize_t first) noexcept nogil:
    """How many cases from `first` on, up to LANES, have its covariance."""
    cdef int live = 1
    cdef int most = min(<Py_ssize_t> LANES, job.batch.cases - first)
    while live < most and row(&job.matrix, first + live) == row(&job.matrix, first):
        live += 1
    return live


cdef inline int load_shared(
    GaussianJob* job, Py_ssize_t first, int live, Shared* group
) noexcept nogil:
    cdef int status = 0 if row(&job.matrix, first) == group.basis else share(job, first, group)
    if not status:
        load_shifts(job, first, live, group.shift, group.rotated, &group.normals)
        rotate_shifts(group, job.dim)
    return status
