"""Adaptive Gauss-Kronrod quadrature of s / Gamma(1 - s) f(t) t^(-1-s) over t > 0.

The integrand f vanishes at zero, starts to bend near t = 1 / scale and tends to a limit. One panel
over the whole axis usually suffices. Otherwise the integrator marches up in log t, where no
singularity can come near a panel, narrowing each step until it meets its share of the tolerance.
"""

from libc.math cimport fabs

from .jobs cimport STEP_WIDTHS, Panel, Rules
from .simd cimport LANES, lane_sum, lanes, load, select, vec, zero


cdef extern from *:
    """
    #define NODE_VECTORS(nodes) ((nodes) / (int) simd::vec::size)
    #define UNROLLED(vectors, function, ...) ( \\
        (vectors) == NODE_VECTORS(40) ? function(NODE_VECTORS(40), __VA_ARGS__) \\
        : (vectors) == NODE_VECTORS(48) ? function(NODE_VECTORS(48), __VA_ARGS__) \\
        : function(NODE_VECTORS(24), __VA_ARGS__))
    """
    enum:
        NODE_VECTORS "NODE_VECTORS(48)"
    # Calls function(vectors, ...) with the size of each rule as a constant, so that the compiler
    # unrolls the loops over nodes and keeps their state in registers.
    void unrolled "UNROLLED"(int vectors, ...) nogil
    # The share of the remaining tolerance that one step of the march may use.
    const double STEP_SHARE "0.35"
    # Two samples of the noise can both be small by chance.
    const double NOISE_MARGIN "4.0"
    # Every transform that the core builds is dead long before this; squares of it stay finite.
    const double HORIZON "1e100"


cdef struct Nodes:
    const Panel* panel
    double scale  # the nodes are at t = scale * panel.node
    int vectors


cdef struct Samples:
    vec[NODE_VECTORS] value
    vec[NODE_VECTORS] envelope  # a decreasing bound on |f - limit|
    int severity  # of the singularities, from 0 to 2: an index into Rules.risk


cdef struct Integrand:
    void (*sample)(const void* context, const Nodes*, Samples*) noexcept nogil
    const void* context
    double limit
    double scale
    double floor  # f has no feature beyond t = 1 / floor; zero if that is not known
    double noise  # samples are uncertain by noise * t * envelope


cdef struct Estimate:
    double value
    double error
    int evaluations
    bint converged


cdef inline Nodes nodes_of(const Rules* rules, const Panel* panel, double scale) noexcept nogil:
    return Nodes(panel, scale, <int> rules.size // LANES)


cdef inline vec node(const Nodes* nodes, int j) noexcept nogil:
    return load(nodes.panel.node + j * LANES) * nodes.scale


cdef inline double last_sample(const vec* samples, const Nodes* nodes) noexcept nogil:
    return lanes(samples)[nodes.vectors * LANES - 1]


cdef inline void sum_panel(
    int vectors, const Integrand* f, const Nodes* nodes, const Samples* samples,
    const Rules* whole, Estimate* out,
) noexcept nogil:
    cdef const Panel* panel = nodes.panel
    cdef vec[3] partial
    cdef vec hidden = zero()
    cdef double[3] sums
    cdef int j, rule
    for rule in range(3):
        partial[rule] = zero()
        for j in range(vectors):
            partial[rule] = partial[rule] + load(panel.weight[rule] + j * LANES) * samples.value[j]
        sums[rule] = lane_sum(partial[rule]) + panel.limit_weight[rule] * f.limit
    if whole:
        for j in range(vectors):
            hidden = hidden + samples.envelope[j] * select(
                node(nodes, j) * f.floor < 1.0,
                load(whole.risk[samples.severity] + j * LANES),
                zero(),
            )
    out.value = sums[0]
    out.error = panel.gain * (fabs(sums[1]) + fabs(sums[2])) + lane_sum(hidden)
    out.evaluations = vectors * LANES
    out.converged = True


cdef inline Estimate apply_panel(
    const Integrand* f, const Nodes* nodes, Samples* samples, const Rules* whole
) noexcept nogil:
    """The Kronrod sum, with an error from its null rules and from any risks in `whole`."""
    cdef Estimate estimate
    f.sample(f.context, nodes, samples)
    unrolled(nodes.vectors, sum_panel, f, nodes, samples, whole, &estimate)
    return estimate


cdef inline Estimate whole_axis(const Rules* rules, const Integrand* f) noexcept nogil:
    """One panel for all t, in units of f.scale^-s.

    Its map squeezes large t against an end point, where a small eigenvalue can hide from the null
    rules. So the error also counts the harm that a singularity at each node could do.
    """
    cdef Nodes nodes = nodes_of(rules, &rules.whole, f.scale)
    cdef Samples samples
    return apply_panel(f, &nodes, &samples, rules)


cdef inline double sampling_noise(
    const Integrand* f, const Nodes* nodes, const Samples* samples
) noexcept nogil:
    cdef double total = 0
    cdef int j
    for j in range(nodes.vectors * LANES if f.noise else 0):
        total += (
            nodes.panel.weight[0][j]
            * lanes(samples.envelope)[j]
            * min(1.0, f.noise * nodes.scale * nodes.panel.node[j])
        )
    return total


cdef inline Estimate march(const Rules* rules, const Integrand* f, double rtol) noexcept nogil:
    """Integrate panel by panel, in units of f.scale^-s."""
    cdef Estimate total = Estimate(0, 0, 0, True)
    cdef Estimate part
    cdef Samples samples
    cdef Nodes nodes = nodes_of(rules, &rules.head, f.scale)
    cdef double weight = 1  # t^-s at the start of the panel
    cdef double remainder, noise, budget = 0
    cdef int width

    # Steps are ordered from the narrowest. A head that fails is shortened by one step.
    for width in range(STEP_WIDTHS):
        part = apply_panel(f, &nodes, &samples, NULL)
        total.evaluations += part.evaluations
        if width == 0:
            # The whole integral, if f stayed where the head leaves it.
            remainder = nodes.panel.decay * rules.tail_weight * last_sample(samples.value, &nodes)
            budget = rtol * fabs(part.value + remainder)
        total.converged = weight * part.error <= STEP_SHARE * budget
        if total.converged or width == STEP_WIDTHS - 1:
            break
        nodes.scale /= rules.steps[1].span
        weight /= rules.steps[1].decay

    while True:
        total.value += weight * part.value
        total.error += weight * part.error
        budget -= min(weight * part.error, STEP_SHARE * budget)
        nodes.scale *= nodes.panel.span
        weight *= nodes.panel.decay
        remainder = weight * rules.tail_weight * last_sample(samples.envelope, &nodes)
        if not remainder > STEP_SHARE * budget or nodes.scale > HORIZON * f.scale:
            break
        width = STEP_WIDTHS - 1
        while width and remainder * rules.steps[width].reach > budget:
            width -= 1
        while True:
            nodes.panel = &rules.steps[width]
            part = apply_panel(f, &nodes, &samples, NULL)
            total.evaluations += part.evaluations
            noise = weight * sampling_noise(f, &nodes, &samples)
            if weight * part.error <= STEP_SHARE * budget + noise:
                # Noise does not shrink by the gain, but the null rules do show it.
                total.error += min(noise, NOISE_MARGIN * weight * part.error / nodes.panel.gain)
                break
            if width == 0:
                total.converged = False
                break
            width -= 1

    total.value += weight * rules.tail_weight * f.limit
    total.error += remainder
    total.converged &= remainder <= budget
    return total


cdef inline Estimate integrate(
    const Rules* rules, const Integrand* f, double rtol, bint try_whole
) noexcept nogil:
    """The integral in units of f.scale^-s."""
    cdef Estimate estimate
    if try_whole:
        estimate = whole_axis(rules, f)
        if estimate.error <= rtol * estimate.value:
            return estimate
    estimate = march(rules, f, rtol)
    estimate.evaluations += try_whole * <int> rules.size
    return estimate
