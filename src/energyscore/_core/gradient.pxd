"""Gradients of the Gaussian scores.

With A = (I + 2tS)^-1, w = Am and L = D exp(-tq), the integrand of the mean's gradient is 2t w L,
and that of the covariance's is t A (L - c D) - 2t^2 w w' L, where c weighs the pair term.
"""

from libc.math cimport INFINITY, NAN, pow
from libc.string cimport memcpy

from .cholesky cimport LowRank, factor_low_rank, substitute_back, triangle, unexplained
from .elementary cimport power_of, vexp
from .gaussian cimport record, refuse
from .jobs cimport (
    CANCELLED, DIVERGED, LOW_RANK, NODES, SPECTRAL, Blend, GaussianJob, Rules, cancelled, row,
)
from .laplace cimport Diagonal, Transform
from .moment cimport Blended, Normal, last_exponent, severity, weigh
from .products cimport combine_rows, multiply
from .quadrature cimport (
    HORIZON, NODE_VECTORS, Estimate, Integrand, Nodes, Samples, last_sample, node, nodes_of,
    whole_axis,
)
from .simd cimport (
    LANES, align, carve, clear, dot, lane_sum, lanes, load, one, vec, vectors_for, zero,
)
from .structured cimport (
    carve_diagonal, carve_low_rank, load_diagonal, load_low_rank, low_rank_vectors,
)


cdef extern from *:
    const double GRADIENT_RTOL "1e-13"
    # Computed eigenvalues below this share of the largest are zeros.
    const double NULL_SHARE "(8 * 0x1p-52)"
    # This far past the last eigenvalue, what remains of an integrand is a pure power of t.
    const double POWER_LAW "1e18"
    # Where the null space is left out, the slowest other term needs this much longer to die.
    const double DEAD "1e28"


cdef enum:
    SAFE_STEP = 1  # the widest of Rules.steps that is accurate on any transform, unchecked


cdef struct Weights:
    # Quadrature weights times the factors that do not depend on the direction.
    vec[NODE_VECTORS] twice_t
    vec[NODE_VECTORS] mean  # 2t L
    vec[NODE_VECTORS] cov  # t (L - c D)


cdef struct Problem:
    Blended f
    double lowest  # positive eigenvalue, or a floor under it
    double decay  # of a null direction's integrand, as a power of t; infinite if there is none
    Transform* transform
    vec* laplace
    void (*accumulate)(const Problem*, const Nodes*, const Weights*) noexcept nogil
    double* by_mean
    double* by_var
    vec* by_matrix
    vec* scratch


cdef inline void sample_heaviest(
    const void* context, const Nodes* nodes, Samples* out
) noexcept nogil:
    """The slowest to decay of all the integrands. It keeps D and L for `add_panel`."""
    cdef const Problem* problem = <const Problem*> context
    cdef const Blended* f = &problem.f
    cdef Nodes weighted = Nodes(nodes.panel, nodes.scale * f.cov_weight, nodes.vectors)
    cdef double pair = (f.blend.shift - f.blend.central) / f.blend.shift
    cdef vec t
    cdef int j
    f.normal.evaluate(f.normal.form, &weighted, problem.transform)
    out.severity = severity(f.normal.dim, last_exponent(f, nodes, problem.transform))
    for j in range(nodes.vectors):
        t = node(nodes, j)
        problem.laplace[j] = problem.transform.central[j] * vexp(
            t * -f.shift_weight * problem.transform.quadratic[j]
        )
        out.envelope[j] = out.value[j] = t / (t * (2 * problem.lowest) + 1.0) * (
            problem.laplace[j] + problem.transform.central[j] * pair
        )


cdef inline double add_panel(
    const Problem* problem, const Nodes* nodes, double weight, double beyond
) noexcept nogil:
    """Add the panel just sampled, with `beyond` more weight on its last node.

    Returns its part of the lightest integral, against which the tails are judged.
    """
    cdef const Blend* blend = &problem.f.blend
    cdef Weights weights
    cdef vec lightest = zero()
    cdef vec t, weighted_t
    cdef int j
    for j in range(nodes.vectors):
        t = node(nodes, j)
        weighted_t = load(nodes.panel.weight[0] + j * LANES) * weight
        if j == nodes.vectors - 1:
            lanes(&weighted_t)[LANES - 1] += beyond
        weighted_t = weighted_t * t
        weights.twice_t[j] = t * (2 * problem.f.cov_weight)
        weights.mean[j] = weighted_t * problem.laplace[j] * (2 * blend.shift)
        weights.cov[j] = weighted_t * (
            problem.laplace[j] * blend.shift
            - problem.transform.central[j] * (blend.shift - blend.central)
        )
        lightest = lightest + weighted_t * problem.laplace[j] / (
            weights.twice_t[j] * problem.f.normal.trace + 1.0
        )
    problem.accumulate(problem, nodes, &weights)
    return lane_sum(lightest)


cdef inline void integrate_gradient(const Rules* rules, const Problem* problem) noexcept nogil:
    cdef const Normal* normal = problem.f.normal
    cdef double size = (
        problem.f.cov_weight * normal.trace + problem.f.shift_weight * normal.shift_squared
    )
    cdef Integrand heaviest = Integrand(sample_heaviest, problem, 0, 1 / size, problem.lowest, 0)
    cdef double weight = power_of(size, rules.power / 2)
    cdef Nodes nodes = nodes_of(rules, &rules.whole, 1 / size)
    cdef Estimate trial
    if problem.decay == INFINITY:
        trial = whole_axis(rules, &heaviest)
        if trial.error <= GRADIENT_RTOL * trial.value:
            add_panel(problem, &nodes, weight, 0)
            return

    cdef bint power_tail = 0 < problem.decay < INFINITY
    cdef double horizon = min(
        (POWER_LAW if power_tail else DEAD) / problem.lowest, HORIZON * nodes.scale
    )
    cdef double lightest = 0
    cdef double end, heaviest_factor
    cdef Samples samples
    nodes.panel = &rules.head
    nodes.scale /= rules.steps[SAFE_STEP].span
    weight /= rules.steps[SAFE_STEP].decay
    while True:
        sample_heaviest(problem, &nodes, &samples)
        end = nodes.scale * nodes.panel.span
        lightest += add_panel(
            problem, &nodes, weight,
            weight * nodes.panel.decay * rules.tail_weight * rules.power / 2 / problem.decay
            if power_tail and end > horizon else 0,
        )
        weight *= nodes.panel.decay
        # No integrand exceeds D times this, short of the horizon.
        heaviest_factor = 1 / problem.lowest if problem.decay == INFINITY else horizon
        if end > horizon or not (
            weight * heaviest_factor * last_sample(problem.transform.central, &nodes)
            > GRADIENT_RTOL * lightest
        ):
            return
        nodes.panel = &rules.steps[SAFE_STEP]
        nodes.scale = end


cdef inline Py_ssize_t octet_rows(Py_ssize_t dim) noexcept nogil:
    return (dim + 7) // 8 * 8


cdef inline void accumulate_diagonal(
    const Problem* problem, const Nodes* nodes, const Weights* weights
) noexcept nogil:
    """With variables in the lanes. For a full matrix, by_matrix collects the w w' term."""
    cdef const Diagonal* form = <const Diagonal*> problem.f.normal.form
    cdef Py_ssize_t width = vectors_for(form.dim)
    cdef vec* damped = problem.scratch
    cdef vec* weighted = damped + NODES * width + 8
    cdef vec var, shift, damping, along, by_mean, by_var, outer
    cdef double[NODES] outer_weight
    cdef Py_ssize_t k
    cdef int j, count = nodes.vectors * LANES
    for j in range(count):
        outer_weight[j] = (
            -problem.f.shift_weight * nodes.scale * nodes.panel.node[j] * lanes(weights.mean)[j]
        )
    for k in range(width):
        var = load(form.var + k * LANES)
        shift = load(form.shift + k * LANES)
        by_mean = by_var = outer = zero()
        for j in range(count):
            damping = one() / (var * lanes(weights.twice_t)[j] + 1.0)
            along = damping * shift
            by_mean = by_mean + along * lanes(weights.mean)[j]
            by_var = by_var + damping * lanes(weights.cov)[j]
            if problem.by_matrix:
                damped[j * width + k] = along
                weighted[j * width + k] = along * outer_weight[j]
            else:
                outer = outer + along * along * outer_weight[j]
        (<vec*> problem.by_mean)[k] = (<vec*> problem.by_mean)[k] + by_mean
        (<vec*> problem.by_var)[k] = (<vec*> problem.by_var)[k] + by_var + outer
    if problem.by_matrix:
        multiply(
            problem.by_matrix, lanes(damped), width * LANES, 1, weighted, count, form.dim, width,
            LANES,
        )


cdef inline void accumulate_low_rank(
    const Problem* problem, const Nodes* nodes, const Weights* weights
) noexcept nogil:
    """With nodes in the lanes. by_matrix collects the gradient in the factor, 2 G F.

    With B and K = I + 2t F'BF as in factor_low_rank, AF = BF K^-1 and F'w = K^-1 F'Bm.
    """
    cdef const LowRank* form = <const LowRank*> problem.f.normal.form
    cdef Py_ssize_t rank = form.rank
    cdef const vec* projected = form.packed + triangle(rank)  # F'w
    cdef vec* solved = problem.scratch
    cdef double* by_factor = lanes(problem.by_matrix)
    cdef const double* entries
    cdef vec twice_t, outer, damping, along, inner
    cdef Py_ssize_t i, a
    cdef int j
    for j in range(nodes.vectors):
        twice_t = weights.twice_t[j]
        outer = node(nodes, j) * weights.mean[j] * -problem.f.shift_weight
        factor_low_rank(form, twice_t)
        for i in range(form.dim):
            entries = form.bordered + i * (rank + 1)
            damping = one() / (twice_t * form.var[i] + 1.0)
            along = damping * unexplained(form, i, twice_t)
            inner = zero()
            for a in range(rank):
                solved[a] = damping * entries[a]
            solve(form, solved)
            for a in range(rank):
                inner = inner + solved[a] * entries[a]
                by_factor[i * rank + a] += 2 * lane_sum(
                    weights.cov[j] * solved[a] + outer * along * projected[a]
                )
            problem.by_mean[i] += lane_sum(weights.mean[j] * along)
            problem.by_var[i] += lane_sum(
                weights.cov[j] * damping * -(twice_t * inner - 1.0) + outer * along * along
            )


cdef inline void solve(const LowRank* form, vec* x) noexcept nogil:
    """Multiply x by K^-1, from the factor that factor_low_rank left."""
    cdef Py_ssize_t a
    for a in range(form.rank):
        x[a] = (x[a] - dot(form.packed + triangle(a), x, a)) * form.inverse_root[a]
    substitute_back(form, x)


cdef inline Py_ssize_t find_null_space(
    Problem* problem, const Diagonal* form, Py_ssize_t factor_rank, double noise, double power
) noexcept nogil:
    """Zero the variances within `noise` of it, set `lowest` and `decay`, and return its size."""
    cdef const Normal* normal = problem.f.normal
    cdef double* var = <double*> form.var
    cdef double lowest = INFINITY
    cdef double largest = 0
    cdef double outside = 0
    cdef Py_ssize_t k, rank = 0
    for k in range(form.dim):
        largest = max(largest, var[k])
    for k in range(form.dim):
        if var[k] > noise * largest:
            rank += 1
            lowest = min(lowest, var[k])
        else:
            var[k] = 0
            outside += form.shift[k] * form.shift[k]
    problem.decay = INFINITY
    if rank < form.dim:
        problem.decay = (rank + factor_rank + power - 2) / 2
        lowest = min(lowest, normal.trace / (factor_rank or 1))
    problem.lowest = problem.f.cov_weight * lowest
    if rank < form.dim and not factor_rank and outside > noise * normal.shift_squared:
        # L dies exponentially, which leaves only the pair term to diverge.
        problem.lowest = min(problem.lowest or INFINITY, problem.f.shift_weight * outside)
        if problem.f.blend.central == problem.f.blend.shift:
            problem.decay = 1
    return form.dim - rank - factor_rank


cdef inline size_t gradient_workspace(const GaussianJob* job) noexcept nogil:
    cdef Py_ssize_t width = vectors_for(job.dim)
    cdef Py_ssize_t vectors = 5 * width
    if job.form == SPECTRAL:
        vectors += (3 * octet_rows(job.dim) + 2 * NODES) * width + 16
    elif job.form == LOW_RANK:
        vectors += low_rank_vectors(job.dim, job.rank) + vectors_for(job.dim * job.rank)
        vectors += job.rank
    return vectors * sizeof(vec) + 64


cdef inline void rotate_shift(
    const double* source, Diagonal* form, vec* basis, vec* spare
) noexcept nogil:
    """Copy the eigenvectors to padded rows, and express the shift in them."""
    cdef Py_ssize_t dim = form.dim
    cdef Py_ssize_t width = vectors_for(dim)
    cdef Py_ssize_t i, j
    for j in range(width):
        spare[j] = (<vec*> form.shift)[j]
    for i in range(dim):
        memcpy(basis + i * width, source + i * dim, dim * sizeof(double))
    for i in range(dim):
        (<double*> form.shift)[i] = lane_sum(dot(basis + i * width, spare, width))


cdef inline void rotate_back(
    const Problem* problem, const Diagonal* form, const vec* basis, vec* spare, double factor,
    double* out,
) noexcept nogil:
    """Write V'GV, exactly symmetric. A divergent block between null directions is left out."""
    cdef Py_ssize_t dim = form.dim
    cdef Py_ssize_t width = vectors_for(dim)
    cdef Py_ssize_t stride = width * LANES
    cdef double* matrix = lanes(problem.by_matrix)
    cdef Py_ssize_t i, j
    for i in range(dim):
        matrix[i * stride + i] += problem.by_var[i]
        if problem.decay <= 0 and form.var[i] == 0:
            for j in range(i + 1):
                if form.var[j] == 0:
                    matrix[i * stride + j] = 0
        for j in range(i):
            matrix[j * stride + i] = matrix[i * stride + j]
    clear(spare, octet_rows(dim) * width)
    multiply(spare, matrix, stride, 1, basis, dim, dim, width, 0)
    clear(problem.by_matrix, octet_rows(dim) * width)
    multiply(problem.by_matrix, lanes(basis), stride, 1, spare, dim, dim, width, LANES)
    for i in range(dim):
        for j in range(i):
            matrix[j * stride + i] = matrix[i * stride + j]
    for i in range(dim):
        write_scaled(out + i * dim, matrix + i * stride, dim, factor)


cdef inline void write_scaled(
    double* out, const double* source, Py_ssize_t count, double factor
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        out[k] = source[k] * factor


cdef inline int gradient(GaussianJob* job) noexcept nogil:
    """Values and gradients for the DIAGONAL, SPECTRAL and LOW_RANK forms."""
    cdef Py_ssize_t dim = job.dim
    cdef Py_ssize_t width = vectors_for(dim)
    cdef Py_ssize_t matrix_size = 0
    cdef double power = job.rules.power
    cdef vec* free = align(job.batch.workspace)
    cdef Diagonal diagonal = carve_diagonal(&free, dim)
    cdef vec* rotated = carve(&free, width)
    cdef vec* basis = NULL
    cdef vec* spare = NULL
    cdef LowRank low_rank
    cdef Normal normal
    cdef Transform transform
    cdef vec[NODE_VECTORS] laplace
    cdef Problem problem
    cdef double unit, per_length, value
    cdef Py_ssize_t case, nullity
    cdef int status = 0
    problem.transform = &transform
    problem.laplace = laplace
    problem.accumulate = accumulate_diagonal
    if job.form == LOW_RANK:
        low_rank = carve_low_rank(&free, job, &diagonal)
        matrix_size = vectors_for(dim * job.rank)
        problem.accumulate = accumulate_low_rank
    elif job.form == SPECTRAL:
        matrix_size = octet_rows(dim) * width
        basis = carve(&free, matrix_size)
        spare = carve(&free, matrix_size)
        clear(basis, matrix_size)
    problem.by_mean = lanes(carve(&free, width))
    problem.by_var = lanes(carve(&free, width))
    problem.by_matrix = carve(&free, matrix_size) if matrix_size or job.form == LOW_RANK else NULL
    problem.scratch = free
    if job.form == SPECTRAL:
        clear(free, 2 * NODES * width + 8)

    for case in range(job.batch.cases):
        if cancelled(job.batch.cancel):
            return CANCELLED
        if (
            load_low_rank(job, case, &diagonal, &low_rank, &normal) if job.form == LOW_RANK
            else load_diagonal(job, case, &diagonal, &normal)
        ):
            return refuse(job, case)
        if basis:
            rotate_shift(row(&job.matrix, case), &diagonal, basis, rotated)
        status |= record(job, case, &normal)
        value = row(&job.value, case)[0]

        problem.f = Blended(&normal, (<Blend*> row(&job.terms, case))[0], 1, 1, 0)
        unit = weigh(&problem.f, True)
        nullity = find_null_space(&problem, &diagonal, job.rank, NULL_SHARE if basis else 0, power)
        clear(<vec*> problem.by_mean, 2 * width + matrix_size)
        if 0 < value < INFINITY:
            integrate_gradient(job.rules, &problem)
        row(&job.diverged, case)[0] = nullity if problem.decay <= 0 and value < INFINITY else 0
        status |= DIVERGED * (row(&job.diverged, case)[0] > 0)

        per_length = (1 if power == 1 else pow(unit, power - 1)) if value < INFINITY else NAN
        if basis:
            rotate_back(
                &problem, &diagonal, basis, spare, per_length / unit, row(&job.by_matrix, case)
            )
            combine_rows(rotated, problem.by_mean, basis, dim, width)
        else:
            write_scaled(row(&job.by_var, case), problem.by_var, dim, per_length / unit)
        if job.form == LOW_RANK:
            write_scaled(
                row(&job.by_matrix, case), lanes(problem.by_matrix), dim * job.rank,
                per_length * (normal.cov_unit / unit),
            )
        write_scaled(
            row(&job.by_mean, case), lanes(rotated) if basis else problem.by_mean, dim,
            per_length * (normal.shift_unit / unit if normal.shift_squared else 1),
        )
    return status
