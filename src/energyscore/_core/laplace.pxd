"""The Laplace transform of |Z|^2 for Z ~ N(m, S), at the nodes of a panel.

It is D exp(-t q), with D = det(I + 2tS)^(-1/2) and q = m'(I + 2tS)^-1 m. Every evaluator carries
the growth det - 1, built from non-negative terms, so 1 - D is never formed by subtraction.
"""

from .quadrature cimport NODE_VECTORS, Nodes, node
from .simd cimport LANES, one, splat, vec, vmin, vsqrt, zero


cdef extern from *:
    # Determinants stop growing here, where D is 1e-50: products of two or three stay finite.
    const double GROWTH_CAP "1e100"


cdef enum:
    # Longer diagonals are halved, so that rounding grows with the logarithm of their length.
    DIAGONAL_RUN = 64


cdef struct Transform:
    vec[NODE_VECTORS] central  # D
    vec[NODE_VECTORS] deficit  # 1 - D
    vec[NODE_VECTORS] quadratic  # q


ctypedef void (*Evaluator)(const void* form, const Nodes*, Transform*) noexcept nogil


cdef inline vec capped(vec growth) noexcept nogil:
    return vmin(growth, splat(GROWTH_CAP))


cdef inline vec compound(vec growth, vec more) noexcept nogil:
    """(1 + growth)(1 + more) - 1."""
    return capped(more * (growth + 1.0) + growth)


cdef inline vec set_determinant(Transform* out, int j, vec growth) noexcept nogil:
    """Fill in D and 1 - D, and return 1 / det, for one division and one root."""
    cdef vec det = growth + 1.0
    cdef vec root = vsqrt(det)
    cdef vec shared = one() / (det * (det + root))
    cdef vec inverse = shared * (det + root)
    out.central[j] = root * inverse
    out.deficit[j] = growth * det * shared
    return inverse


cdef struct Tridiagonal:
    # S = L diag(pivot) L' with L bidiagonal, and m along the last axis. Entries are LANES apart.
    Py_ssize_t dim
    const double* pivot
    const double* coupling  # squared off-diagonal entry over the pivot before it
    double shift_squared


cdef inline void evaluate_tridiagonal(
    const void* form, const Nodes* nodes, Transform* out
) noexcept nogil:
    """Cholesky factorisation of I + 2tS, on leading minors in place of their ratios.

    Each minor is `rest` plus its last pivot's part, so that nothing is divided or subtracted.
    """
    cdef const Tridiagonal* matrix = <const Tridiagonal*> form
    cdef vec[NODE_VECTORS] twice_t, growth, rest, minor
    cdef vec pivot, coupling, partial
    cdef Py_ssize_t k
    cdef int j, vectors = nodes.vectors
    for j in range(NODE_VECTORS):
        twice_t[j] = node(nodes, j) * 2.0
        growth[j] = capped(twice_t[j] * matrix.pivot[0])
        rest[j] = one()
        minor[j] = one()
    for k in range(1, matrix.dim):
        pivot = splat(matrix.pivot[k * LANES])
        coupling = splat(matrix.coupling[k * LANES])
        for j in range(NODE_VECTORS):
            if j == vectors:
                break
            minor[j] = growth[j] + 1.0
            partial = capped(twice_t[j] * coupling * rest[j] + growth[j])
            rest[j] = partial + 1.0
            growth[j] = capped(twice_t[j] * pivot * minor[j] + partial)
    for j in range(NODE_VECTORS):
        if j == vectors:
            break
        out.quadratic[j] = minor[j] * matrix.shift_squared * set_determinant(out, j, growth[j])


cdef struct Diagonal:
    Py_ssize_t dim
    Py_ssize_t stride
    const double* var
    const double* shift


cdef inline void diagonal_run(
    const Diagonal* form, Py_ssize_t start, Py_ssize_t stop, const Nodes* nodes,
    vec* total_growth, vec* total_numerator,
) noexcept nogil:
    """det - 1 and q det for the variables from `start` to `stop`."""
    cdef vec[NODE_VECTORS] twice_t, growth, numerator
    cdef vec var, square, term, det
    cdef Py_ssize_t k
    cdef int j, vectors = nodes.vectors
    for j in range(NODE_VECTORS):
        twice_t[j] = node(nodes, j) * 2.0
        growth[j] = zero()
        numerator[j] = zero()
    for k in range(start, stop):
        var = splat(form.var[k * form.stride])
        square = splat(form.shift[k * form.stride])
        square = square * square
        for j in range(NODE_VECTORS):
            if j == vectors:
                break
            term = twice_t[j] * var
            det = growth[j] + 1.0
            numerator[j] = cap_numerator(numerator[j] * term + numerator[j] + square * det)
            growth[j] = capped(term * det + growth[j])
    for j in range(NODE_VECTORS):
        total_growth[j] = growth[j]
        total_numerator[j] = numerator[j]


cdef inline vec cap_numerator(vec numerator) noexcept nogil:
    # Higher than GROWTH_CAP by more than any squared shift, so that it never binds first.
    return vmin(numerator, splat(1e50 * GROWTH_CAP))


cdef inline void diagonal_halves(
    const Diagonal* form, Py_ssize_t start, Py_ssize_t stop, const Nodes* nodes,
    vec* growth, vec* numerator,
) noexcept nogil:
    if stop - start <= DIAGONAL_RUN:
        diagonal_run(form, start, stop, nodes, growth, numerator)
        return
    cdef vec[NODE_VECTORS] more_growth, more_numerator
    cdef Py_ssize_t middle = (start + stop) // 2
    cdef int j
    diagonal_halves(form, start, middle, nodes, growth, numerator)
    diagonal_halves(form, middle, stop, nodes, more_growth, more_numerator)
    for j in range(nodes.vectors):
        numerator[j] = cap_numerator(
            numerator[j] * (more_growth[j] + 1.0) + more_numerator[j] * (growth[j] + 1.0)
        )
        growth[j] = compound(growth[j], more_growth[j])


cdef inline void evaluate_diagonal(
    const void* form, const Nodes* nodes, Transform* out
) noexcept nogil:
    cdef const Diagonal* diagonal = <const Diagonal*> form
    cdef vec[NODE_VECTORS] growth, numerator
    cdef int j
    diagonal_halves(diagonal, 0, diagonal.dim, nodes, growth, numerator)
    for j in range(nodes.vectors):
        out.quadratic[j] = numerator[j] * set_determinant(out, j, growth[j])


cdef enum:
    # A shared covariance meets at most this many scales of the whole-axis panel: see moment.pxd.
    MEMO_SLOTS = 6


cdef struct Memo:
    # What a diagonal covariance gives at one set of nodes, whatever the shift.
    double scale
    Transform transform
    vec* damping  # 1 / (1 + 2t var), by variable and then node


cdef struct SharedDiagonal:
    Diagonal diagonal
    const void* whole  # the panel to remember
    Memo* memos  # unused ones have scale zero


cdef inline void evaluate_shared(
    const void* form, const Nodes* nodes, Transform* out
) noexcept nogil:
    """A diagonal covariance that many cases share: only q depends on the case."""
    cdef const SharedDiagonal* shared = <const SharedDiagonal*> form
    cdef const Diagonal* diagonal = &shared.diagonal
    cdef Memo* memo = shared.memos
    cdef Memo* end = memo + MEMO_SLOTS
    cdef vec[NODE_VECTORS] quadratic
    cdef vec square
    cdef Py_ssize_t k
    cdef int j, vectors = nodes.vectors
    while memo < end and memo.scale != nodes.scale and memo.scale != 0:
        memo += 1
    if memo == end or nodes.panel != shared.whole:
        evaluate_diagonal(diagonal, nodes, out)
        return
    if memo.scale == 0:
        memo.scale = nodes.scale
        evaluate_diagonal(diagonal, nodes, &memo.transform)
        for k in range(diagonal.dim):
            for j in range(vectors):
                memo.damping[k * NODE_VECTORS + j] = one() / (
                    node(nodes, j) * (2 * diagonal.var[k]) + 1.0
                )
    for j in range(NODE_VECTORS):
        quadratic[j] = zero()
    for k in range(diagonal.dim):
        square = splat(diagonal.shift[k])
        square = square * square
        for j in range(NODE_VECTORS):
            if j == vectors:
                break
            quadratic[j] = quadratic[j] + square * memo.damping[k * NODE_VECTORS + j]
    for j in range(NODE_VECTORS):
        if j == vectors:
            break
        out.central[j] = memo.transform.central[j]
        out.deficit[j] = memo.transform.deficit[j]
        out.quadratic[j] = quadratic[j]
