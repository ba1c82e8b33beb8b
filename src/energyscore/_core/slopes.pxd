"""The integrands of the gradients, summed over the nodes of one panel, for each form.

With A = (I + 2tS)^-1, w = Am and L = D exp(-tq), the integrand of the mean's gradient is 2t w L,
and that of the covariance's is t A (L - c D) - 2t^2 w w' L, where c weighs the pair term.
"""

from .cholesky cimport LowRank, factor_low_rank, substitute_back, triangle, unexplained
from .dense cimport Reduced, factored
from .householder cimport row_offset
from .laplace cimport Diagonal, Tridiagonal
from .panels cimport NODE_VECTORS, unrolled
from .simd cimport LANES, clear, dot, lane_sum, lanes, one, sum_each, vec, vectors_for, zero


cdef struct Weights:
    # Quadrature weights times the factors that do not depend on the direction.
    int vectors
    vec[NODE_VECTORS] twice_t
    vec[NODE_VECTORS] mean  # 2t L
    vec[NODE_VECTORS] cov  # t (L - c D)
    vec[NODE_VECTORS] outer  # -2t^2 L


cdef struct Slopes:
    # The gradients of one case. A symmetric matrix is a lower triangle, laid out by row_offset.
    vec* by_mean
    vec* by_var
    vec* by_matrix
    vec* scratch


# `form` is that of the Evaluator.
ctypedef void (*Accumulator)(
    const void* form, int lane, const Weights*, const Slopes*
) noexcept nogil


cdef inline Py_ssize_t matrix_scratch(Py_ssize_t dim) noexcept nogil:
    """What the accumulators of a symmetric matrix need."""
    return (2 * NODE_VECTORS + 1) * dim + LANES


cdef inline void add_row(vec* target, vec* partial, Py_ssize_t count) noexcept nogil:
    """Add the sum of the lanes of partial[i] to entry i. `partial` has LANES to spare."""
    cdef Py_ssize_t block
    clear(partial + count, LANES - 1)
    for block in range(vectors_for(count)):
        target[block] = target[block] + sum_each(partial + block * LANES)


cdef inline vec total_of(const vec* terms, int vectors) noexcept nogil:
    cdef vec total = terms[0]
    cdef int j
    for j in range(1, vectors):
        total = total + terms[j]
    return total


cdef inline void add_products(
    int vectors, vec* target, vec* term, const vec* ratios, Py_ssize_t last, vec* partial
) noexcept nogil:
    """Add `term` to entry `last`, and its running products with the ratios to those before."""
    cdef Py_ssize_t i
    cdef int j
    partial[last] = total_of(term, vectors)
    for i in range(last - 1, -1, -1):
        for j in range(vectors):
            term[j] = term[j] * ratios[i * vectors + j]
        partial[i] = total_of(term, vectors)
    add_row(target, partial, last + 1)


cdef inline void sum_tridiagonal(
    int vectors, const Tridiagonal* form, const Weights* weights, const Slopes* out
) noexcept nogil:
    """Left of the diagonal, each entry of A is the next one times a ratio from the factorisation.

    So is each entry of w, since m lies along the last axis.
    """
    cdef Py_ssize_t k, dim = form.dim
    cdef vec* ratios = out.scratch
    cdef vec* inverses = ratios + dim * vectors  # of the pivots
    cdef vec* partial = inverses + dim * vectors
    cdef vec[NODE_VECTORS] share, diagonal, along, term
    cdef vec rest, ratio
    cdef int j
    clear(share, vectors)
    for k in range(dim):
        for j in range(vectors):
            rest = weights.twice_t[j] * form.coupling[k * LANES] * share[j] + 1.0
            diagonal[j] = one() / (weights.twice_t[j] * form.pivot[k * LANES] + rest)
            share[j] = rest * diagonal[j]
            inverses[k * vectors + j] = diagonal[j]
            ratios[k * vectors + j] = weights.twice_t[j] * -form.off[(k + 1) * LANES] * diagonal[j]
    for j in range(vectors):
        along[j] = diagonal[j] * form.off[dim * LANES]
        term[j] = along[j] * weights.mean[j]
    add_products(vectors, out.by_mean, term, ratios, dim - 1, partial)
    for k in range(dim - 1, -1, -1):
        if k < dim - 1:
            for j in range(vectors):
                ratio = ratios[k * vectors + j]
                diagonal[j] = ratio * ratio * diagonal[j] + inverses[k * vectors + j]
                along[j] = along[j] * ratio
        for j in range(vectors):
            term[j] = weights.cov[j] * diagonal[j] + weights.outer[j] * along[j] * along[j]
        add_products(vectors, out.by_matrix + row_offset(k), term, ratios, k, partial)


cdef inline void accumulate_tridiagonal(
    const void* group, int lane, const Weights* weights, const Slopes* out
) noexcept nogil:
    cdef Tridiagonal form = factored(<const Reduced*> group, lane)
    unrolled(weights.vectors, sum_tridiagonal, &form, weights, out)


cdef inline void sum_diagonal(
    int vectors, const Diagonal* form, const Weights* weights, const Slopes* out
) noexcept nogil:
    """Given by_matrix, it collects the entries below the diagonal."""
    cdef vec[LANES] by_mean, by_var
    cdef vec[NODE_VECTORS] along, pulled
    cdef vec* earlier = out.scratch  # `along` of each variable
    cdef vec* partial = earlier + form.dim * vectors
    cdef vec damping, mean, var
    cdef Py_ssize_t block, k, i
    cdef int j
    for block in range(vectors_for(form.dim)):
        clear(by_mean, LANES)
        clear(by_var, LANES)
        for k in range(block * LANES, min((block + 1) * LANES, form.dim)):
            mean = var = zero()
            for j in range(vectors):
                damping = one() / (weights.twice_t[j] * form.var[k] + 1.0)
                along[j] = damping * form.shift[k]
                pulled[j] = along[j] * weights.outer[j]
                mean = mean + along[j] * weights.mean[j]
                var = var + (damping * weights.cov[j] + along[j] * pulled[j])
            by_mean[k - block * LANES] = mean
            by_var[k - block * LANES] = var
            if out.by_matrix:
                for j in range(vectors):
                    earlier[k * vectors + j] = along[j]
                for i in range(k):
                    partial[i] = dot(earlier + i * vectors, pulled, vectors)
                add_row(out.by_matrix + row_offset(k), partial, k)
        out.by_mean[block] = out.by_mean[block] + sum_each(by_mean)
        out.by_var[block] = out.by_var[block] + sum_each(by_var)


cdef inline void accumulate_diagonal(
    const void* forms, int lane, const Weights* weights, const Slopes* out
) noexcept nogil:
    unrolled(weights.vectors, sum_diagonal, <const Diagonal*> forms + lane, weights, out)


cdef inline void accumulate_low_rank(
    const void* low_rank, int _lane, const Weights* weights, const Slopes* out
) noexcept nogil:
    """by_matrix collects the gradient in the factor, 2 G F. The scratch holds `rank` vectors.

    With B and K = I + 2t F'BF as in factor_low_rank, AF = BF K^-1 and F'w = K^-1 F'Bm.
    """
    cdef const LowRank* form = <const LowRank*> low_rank
    cdef Py_ssize_t i, a, rank = form.rank
    cdef const vec* projected = form.packed + triangle(rank)  # F'w
    cdef vec* solved = out.scratch
    cdef const double* entries
    cdef vec twice_t, damping, along, pulled, inner
    cdef int j
    for j in range(weights.vectors):
        twice_t = weights.twice_t[j]
        factor_low_rank(form, twice_t)
        for i in range(form.dim):
            entries = form.bordered + i * (rank + 1)
            damping = one() / (twice_t * form.var[i] + 1.0)
            along = damping * unexplained(form, i, twice_t)
            pulled = along * weights.outer[j]
            inner = zero()
            for a in range(rank):
                solved[a] = damping * entries[a]
            solve(form, solved)
            for a in range(rank):
                inner = inner + solved[a] * entries[a]
                lanes(out.by_matrix)[i * rank + a] += 2 * lane_sum(
                    weights.cov[j] * solved[a] + pulled * projected[a]
                )
            lanes(out.by_mean)[i] += lane_sum(weights.mean[j] * along)
            lanes(out.by_var)[i] += lane_sum(
                weights.cov[j] * damping * -(twice_t * inner - 1.0) + pulled * along
            )


cdef inline void solve(const LowRank* form, vec* x) noexcept nogil:
    """Multiply x by K^-1, from the factor that factor_low_rank left."""
    cdef Py_ssize_t a
    for a in range(form.rank):
        x[a] = (x[a] - dot(form.packed + triangle(a), x, a)) * form.inverse_root[a]
    substitute_back(form, x)
