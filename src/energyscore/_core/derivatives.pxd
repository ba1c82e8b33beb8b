"""The integrals of the gradients, for one case in each lane.

All entries share the nodes that suit the slowest integrand to decay: a whole-axis rule if it is
good enough for that one, and otherwise narrow steps that need no check.
"""

from libc.math cimport INFINITY, NAN

from .elementary cimport EXP_RANGE, power_each, vexp
from .jobs cimport Panel, Rules
from .laplace cimport LEAST_CENTRAL, Diagonal, Transform
from .moment cimport Blended, minus_tq, severity, transform_at
from .panels cimport NODE_VECTORS, Integrands, Nodes, Samples, last_sample, node, unrolled
from .quadrature cimport HORIZON, Estimate, place_nodes, suits_double, whole_axis
from .simd cimport LANES, at, bits, lane_sum, lanes, load, mask, one, select, splat, vec, zero
from .slopes cimport Accumulator, Slopes, Weights


cdef extern from *:
    const double GRADIENT_RTOL "1e-13"
    # This far past the last eigenvalue, what remains of an integrand is a pure power of t.
    const double POWER_LAW "1e18"
    # Where the null space is left out, the slowest other term needs this much longer to die.
    const double DEAD "1e28"
    # A shift in the null space has ended L by this many times its inverse square.
    const double SHIFT_DEAD "100.0"
    # The steps end before t overflows, so they cannot reach a covariance whose trace, in the
    # units of the shift, is below the second figure.
    const double LARGEST_T "1e280"
    const double LEAST_SPREAD "1e-240"


cdef enum:
    SAFE_STEP = 1  # the widest of Rules.steps that is accurate on any transform, unchecked


cdef struct Sampled:
    # The panels of one call of the integrand, in the order of their Nodes.
    Transform[LANES] transforms
    vec[LANES][NODE_VECTORS] laplace


cdef struct Problems:
    const Rules* rules
    Blended f
    vec lowest  # positive eigenvalue, or a floor under it
    vec decay  # of a null direction's integrand, as a power of t; infinite if there is none
    Accumulator accumulate
    Slopes[LANES] slopes
    Sampled[2] sampled


cdef inline Sampled* sampled_at(Problems* problems, const Nodes* nodes) noexcept nogil:
    """The second half of the double rule is kept apart from the first."""
    return &problems.sampled[nodes.panel == &problems.rules.halves[1]]


cdef inline void find_laplace(
    int vectors, Problems* problems, const Nodes* nodes, int count
) noexcept nogil:
    cdef Sampled* sampled = sampled_at(problems, nodes)
    cdef vec central, exponent
    cdef int i, j
    transform_at(&problems.f, nodes, count, sampled.transforms)
    for i in range(count):
        for j in range(vectors):
            # The floors under both factors would show against the weight of a huge t.
            central = sampled.transforms[i].central[j]
            central = sampled.transforms[i].central[j] = select(
                central > LEAST_CENTRAL, central, zero()
            )
            exponent = minus_tq(&problems.f, nodes + i, sampled.transforms + i, j)
            sampled.laplace[i][j] = select(exponent > -EXP_RANGE, central * vexp(exponent), zero())


cdef inline void sample_heaviest(
    const void* context, const Nodes* nodes, int count, Samples* out
) noexcept nogil:
    cdef Problems* problems = <Problems*> context
    cdef Sampled* sampled = sampled_at(problems, nodes)
    cdef vec pair = (problems.f.blend.shift - problems.f.blend.central) / problems.f.blend.shift
    cdef vec t
    cdef int i, j, lane
    unrolled(nodes.vectors, find_laplace, problems, nodes, count)
    for i in range(count):
        lane = nodes[i].lane
        for j in range(nodes.vectors):
            t = node(nodes + i, j)
            out[i].envelope[j] = out[i].value[j] = (
                t / (t * (2 * at(problems.lowest, lane)) + 1.0)
                * (sampled.laplace[i][j] + sampled.transforms[i].central[j] * at(pair, lane))
            )


cdef inline void add_panel(
    Problems* problems, const Nodes* nodes, int index, double weight, double beyond,
    Weights* weights,
) noexcept nogil:
    """Add one of the panels just sampled, with the weight `beyond` on its end point."""
    cdef int j, lane = nodes.lane
    cdef const Blended* f = &problems.f
    cdef const vec* laplace = sampled_at(problems, nodes).laplace[index]
    cdef const vec* central = sampled_at(problems, nodes).transforms[index].central
    cdef double shift = at(f.blend.shift, lane)
    cdef double pair = shift - at(f.blend.central, lane)
    cdef vec t, weighted_t
    weights.vectors = nodes.vectors
    for j in range(nodes.vectors):
        t = node(nodes, j)
        weighted_t = load(nodes.panel.weight[0] + j * LANES) * weight
        if beyond and j == nodes.vectors - 1:
            weighted_t = select(t == nodes.panel.span * nodes.scale, splat(beyond), weighted_t)
        weighted_t = weighted_t * t
        weights.twice_t[j] = t * (2 * at(f.cov_weight, lane))
        weights.mean[j] = weighted_t * laplace[j] * (2 * shift)
        weights.outer[j] = weights.mean[j] * t * -at(f.shift_weight, lane)
        weights.cov[j] = weighted_t * (laplace[j] * shift - central[j] * pair)
    problems.accumulate(f.normals.form, lane, weights, &problems.slopes[lane])


cdef inline mask add_whole_axis(
    Problems* problems, const Panel* panels, int parts, const Integrands* heaviest, mask wanted,
    const vec& weight,
) noexcept nogil:
    """Returns the lanes that the rule suits, and which it has been added to."""
    cdef Estimate trial = Estimate(zero(), zero(), zero(), True)
    cdef mask suited = whole_axis(
        problems.rules, panels, parts, heaviest, wanted, GRADIENT_RTOL, &trial
    )
    cdef Nodes[LANES] nodes
    cdef Weights weights
    cdef int part, i
    for part in range(parts):
        for i in range(place_nodes(problems.rules, panels + part, heaviest.scale, wanted, nodes)):
            if bits(suited) & 1 << nodes[i].lane:
                add_panel(problems, nodes + i, i, at(weight, nodes[i].lane), 0, &weights)
    return suited


cdef inline double lightest_part(const Weights* weights, double trace) noexcept nogil:
    """A panel's part of the smallest integral, against which the tails are judged."""
    cdef vec total = zero()
    cdef int j
    for j in range(weights.vectors):
        total = total + weights.mean[j] / (weights.twice_t[j] * trace + 1.0)
    return lane_sum(total)


cdef inline void step_through(Problems* problems, Nodes nodes, double weight) noexcept nogil:
    cdef const Rules* rules = problems.rules
    cdef int lane = nodes.lane
    cdef double decay = at(problems.decay, lane)
    cdef double lowest = at(problems.lowest, lane)
    cdef bint power_tail = 0 < decay < INFINITY
    cdef double spread = at(problems.f.cov_weight, lane) * at(problems.f.normals.trace, lane)
    cdef double horizon = min(
        (POWER_LAW if power_tail else DEAD) / lowest, HORIZON / spread, LARGEST_T
    )
    # No integrand exceeds D times this, short of the horizon.
    cdef double heaviest = 2 * at(problems.f.blend.shift, lane) * (
        1 / lowest if decay == INFINITY else horizon
    )
    cdef double end, beyond, lightest = 0
    cdef Weights weights
    nodes.scale /= rules.steps[SAFE_STEP].span
    weight /= rules.steps[SAFE_STEP].decay
    while True:
        unrolled(nodes.vectors, find_laplace, problems, &nodes, 1)
        end = nodes.scale * nodes.panel.span
        beyond = 0
        if power_tail and end > horizon:
            beyond = weight * nodes.panel.decay * rules.tail_weight * rules.power / 2 / decay
        add_panel(problems, &nodes, 0, weight, beyond, &weights)
        lightest += lightest_part(&weights, at(problems.f.normals.trace, lane))
        weight *= nodes.panel.decay
        if end > horizon or not (
            weight * heaviest * last_sample(problems.sampled[0].transforms[0].central, &nodes)
            > GRADIENT_RTOL * lightest
        ):
            return
        nodes.panel = &rules.steps[SAFE_STEP]
        nodes.scale = end


cdef inline void differentiate(Problems* problems, mask wanted) noexcept nogil:
    """Add the gradients to `slopes`, in the units that `slope_units` undoes."""
    cdef const Rules* rules = problems.rules
    cdef const Blended* f = &problems.f
    cdef vec size = f.cov_weight * f.normals.trace + f.shift_weight * f.normals.shift_squared
    cdef vec weight = power_each(size, rules.power / 2, wanted)
    cdef Integrands heaviest = Integrands(
        sample_heaviest, problems, severity(f.normals.dim), zero(), one() / size, problems.lowest,
        zero(),
    )
    cdef mask regular = wanted & (problems.decay == INFINITY)
    cdef Nodes[LANES] nodes
    cdef int i
    wanted = wanted & ~add_whole_axis(problems, &rules.whole, 1, &heaviest, regular, weight)
    regular = regular & wanted & suits_double(rules, &heaviest)
    wanted = wanted & ~add_whole_axis(problems, &rules.halves[0], 2, &heaviest, regular, weight)
    for i in range(place_nodes(rules, &rules.head, heaviest.scale, wanted, nodes)):
        step_through(problems, nodes[i], at(weight, nodes[i].lane))


cdef struct SlopeUnits:
    vec mean
    vec cov
    vec factor


cdef inline SlopeUnits slope_units(const Blended* f, vec value, double power) noexcept nogil:
    """What to multiply the slopes by. A score that is not finite has none."""
    cdef mask finite = value < INFINITY
    cdef vec per_length = one() if power == 1 else power_each(f.unit, power - 1, finite)
    per_length = select(finite, per_length, splat(NAN))
    cdef vec per_shift = select(f.normals.shift_squared > 0.0, f.normals.shift_unit / f.unit, one())
    cdef mask lost = (f.normals.trace > 0.0) & (f.cov_weight * f.normals.trace < LEAST_SPREAD)
    cdef vec per_spread = select(lost & (f.blend.central < f.blend.shift), splat(NAN), per_length)
    return SlopeUnits(
        per_length * per_shift, per_spread / f.unit, per_spread * (f.normals.cov_unit / f.unit)
    )


cdef inline Py_ssize_t find_null_space(
    Problems* problems, int lane, const Diagonal* form, Py_ssize_t factor_rank, double noise,
    double power,
) noexcept nogil:
    """Zero the variances within `noise` of it, set `lowest` and `decay`, and return its size."""
    cdef const Blended* f = &problems.f
    cdef double* var = <double*> form.var
    cdef double lowest = INFINITY
    cdef double decay = INFINITY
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
    if rank < form.dim:
        decay = (rank + factor_rank + power - 2) / 2
        lowest = min(lowest, at(f.normals.trace, lane) / (factor_rank or 1))
    lowest *= at(f.cov_weight, lane)
    if rank < form.dim and not factor_rank and outside > noise * at(f.normals.shift_squared, lane):
        # L dies exponentially, which leaves only the pair term to diverge.
        outside *= at(f.shift_weight, lane) * (POWER_LAW / SHIFT_DEAD)
        lowest = min(lowest or INFINITY, outside)
        if at(f.blend.central, lane) == at(f.blend.shift, lane):
            decay = 1
    lanes(&problems.lowest)[lane] = lowest
    lanes(&problems.decay)[lane] = decay
    return form.dim - rank - factor_rank
