"""Adaptive Gauss-Kronrod quadrature of s / Gamma(1 - s) f(t) t^(-1-s) over t > 0.

The integrand f vanishes at zero, starts to bend near t = 1 / scale and tends to a limit. One rule
over the whole axis usually suffices, or in few dimensions one of twice the length. Otherwise the
integrator marches up in log t, where no singularity can come near a panel, narrowing each step
until it meets its share of the tolerance.
Each lane holds one integral, in units of its scale^-s, and does not affect the others.
"""

from libc.math cimport INFINITY, fabs

from .jobs cimport STEP_WIDTHS, Panel, Rules
from .panels cimport (
    Integrands, Nodes, Samples, Sums, add_panels, last_sample, node, nodes_of, null_size, reset,
)
from .simd cimport (
    LANES, any_lane, at, bits, lane_sum, lanes, load, mask, one, pop_lane, select, splat, vec, vmin,
    zero,
)


cdef extern from *:
    # The share of the remaining tolerance that one step of the march may use.
    const double STEP_SHARE "0.35"
    # Two samples of the noise can both be small by chance.
    const double NOISE_MARGIN "4.0"
    # Every transform that the core builds is dead long before this many times its scale.
    const double HORIZON "1e100"
    # In few dimensions, each whole-axis rule all but always fails where f.floor * f.scale is
    # below its figure here, so it is not tried. Measured.
    const double WHOLE_REACH "2e-3"
    const double DOUBLE_REACH "1e-5"


cdef struct Estimate:
    vec value
    vec error
    vec evaluations
    bint converged  # in every lane


cdef inline int place_nodes(
    const Rules* rules, const Panel* panel, const vec& scale, mask wanted, Nodes* nodes
) noexcept nogil:
    """List one panel for each wanted lane, and return their count."""
    cdef int lane, count = 0, left = bits(wanted)
    if left == (1 << LANES) - 1:  # as a branch, which lets sampling start before `wanted` is known
        for lane in range(LANES):
            nodes[lane] = nodes_of(rules, panel, at(scale, lane), lane)
        return LANES
    while left:
        lane = pop_lane(&left)
        nodes[count] = nodes_of(rules, panel, at(scale, lane), lane)
        count += 1
    return count


cdef inline mask whole_axis(
    const Rules* rules, const Panel* panels, int parts, const Integrands* f, mask wanted,
    double rtol, Estimate* out,
) noexcept nogil:
    """Try one rule for all t, whose nodes fill `parts` panels. Returns the lanes that it suits.

    Its map squeezes large t against an end point, where a small eigenvalue can hide from the null
    rules. So the error also counts the harm that a singularity at each node could do.
    """
    cdef Nodes[LANES] nodes
    cdef Samples[LANES] samples
    cdef Sums sums
    cdef int part, count
    if not any_lane(wanted):
        return wanted
    reset(&sums)
    for part in range(parts):
        count = place_nodes(rules, panels + part, f.scale, wanted, nodes)
        add_panels(f, nodes, count, samples, True, &sums)
    out.value = select(wanted, sums.rule[0], out.value)
    out.error = select(wanted, null_size(&sums) * panels.gain + sums.hidden, out.error)
    out.evaluations = out.evaluations + select(wanted, splat(parts * rules.size), zero())
    return wanted & (out.error <= out.value * rtol)


cdef inline mask suits_double(const Rules* rules, const Integrands* f) noexcept nogil:
    return f.floor * f.scale > (DOUBLE_REACH if rules.halves[0].gain else INFINITY)


cdef struct March:
    double value
    double error
    double weight  # t^-s at the start of the panel
    double budget  # the error still allowed
    int width  # an index into Rules.steps, which are ordered from the narrowest
    int panels
    bint converged


cdef inline double sampling_noise(
    double noise, const Nodes* nodes, const Samples* samples
) noexcept nogil:
    cdef vec total = zero()
    cdef int j
    if noise == 0:
        return 0
    for j in range(nodes.vectors):
        total = total + load(nodes.panel.weight[0] + j * LANES) * samples.envelope[j] * vmin(
            one(), node(nodes, j) * noise
        )
    return lane_sum(total)


cdef inline bint accept_head(
    const Rules* rules, March* march, Nodes* nodes, const Samples* samples, double value,
    double error, double rtol,
) noexcept nogil:
    """A head that fails is shortened by one step, a few times."""
    if march.panels == 1:
        # The whole integral, if f stayed where the head leaves it.
        march.budget = rtol * fabs(
            value + nodes.panel.decay * rules.tail_weight * last_sample(samples.value, nodes)
        )
    march.converged = error <= STEP_SHARE * march.budget
    if march.converged or march.panels == STEP_WIDTHS:
        return True
    nodes.scale /= rules.steps[1].span
    march.weight /= rules.steps[1].decay
    return False


cdef inline bint accept_step(
    const Rules* rules, March* march, Nodes* nodes, double error, double noise
) noexcept nogil:
    """A step that fails is narrowed."""
    if error <= STEP_SHARE * march.budget + noise:
        if noise:  # it does not shrink by the gain, but the null rules do show it
            march.error += min(noise, NOISE_MARGIN * error / nodes.panel.gain)
        return True
    if march.width == 0:
        march.converged = False
        return True
    march.width -= 1
    nodes.panel = &rules.steps[march.width]
    return False


cdef inline bint advance_march(
    const Rules* rules, const Integrands* f, March* march, Nodes* nodes, const Samples* samples,
    const Sums* sums, const vec& null, double rtol,
) noexcept nogil:
    """Take in the panel at `nodes`, and move them to the next. False if there is none."""
    cdef int lane = nodes.lane
    cdef double value = march.weight * at(sums.rule[0], lane)
    cdef double error = march.weight * at(null, lane) * nodes.panel.gain
    march.panels += 1
    if not (
        accept_head(rules, march, nodes, samples, value, error, rtol) if nodes.panel == &rules.head
        else accept_step(
            rules, march, nodes, error,
            march.weight * sampling_noise(at(f.noise, lane), nodes, samples),
        )
    ):
        return True
    march.value += value
    march.error += error
    march.budget -= min(error, STEP_SHARE * march.budget)
    nodes.scale *= nodes.panel.span
    march.weight *= nodes.panel.decay
    cdef double remainder = march.weight * rules.tail_weight * last_sample(samples.envelope, nodes)
    if not remainder > STEP_SHARE * march.budget or nodes.scale > HORIZON * at(f.scale, lane):
        march.value += march.weight * rules.tail_weight * at(f.limit, lane)
        march.error += remainder
        march.converged &= remainder <= march.budget
        return False
    march.width = STEP_WIDTHS - 1
    while march.width and remainder * rules.steps[march.width].reach > march.budget:
        march.width -= 1
    nodes.panel = &rules.steps[march.width]
    return True


cdef inline void march_all(
    const Rules* rules, const Integrands* f, mask wanted, double rtol, Estimate* out
) noexcept nogil:
    """Integrate panel by panel, in rounds that sample every unfinished lane."""
    cdef March[LANES] marches
    cdef Nodes[LANES] nodes
    cdef Samples[LANES] samples
    cdef Sums sums
    cdef vec null
    cdef int i, lane, unfinished, count = place_nodes(rules, &rules.head, f.scale, wanted, nodes)
    for i in range(count):
        marches[nodes[i].lane] = March(0, 0, 1, 0, 0, 0, True)
    while count:
        reset(&sums)
        add_panels(f, nodes, count, samples, False, &sums)
        null = null_size(&sums)
        unfinished = 0
        for i in range(count):
            lane = nodes[i].lane
            if advance_march(rules, f, &marches[lane], &nodes[i], &samples[i], &sums, null, rtol):
                nodes[unfinished] = nodes_of(rules, nodes[i].panel, nodes[i].scale, lane)
                unfinished += 1
                continue
            lanes(&out.value)[lane] = marches[lane].value
            lanes(&out.error)[lane] = marches[lane].error
            lanes(&out.evaluations)[lane] += marches[lane].panels * rules.size
            out.converged &= marches[lane].converged
        count = unfinished


cdef inline Estimate integrate(
    const Rules* rules, const Integrands* f, mask wanted, mask hopeful, double rtol
) noexcept nogil:
    """The first whole-axis rule is tried within its reach, and in the `hopeful` lanes anyway."""
    cdef Estimate estimate = Estimate(zero(), zero(), zero(), True)
    hopeful = wanted & (hopeful | (f.floor * f.scale > WHOLE_REACH))
    wanted = wanted & ~whole_axis(rules, &rules.whole, 1, f, hopeful, rtol, &estimate)
    if any_lane(wanted):
        hopeful = wanted & suits_double(rules, f)
        wanted = wanted & ~whole_axis(rules, &rules.halves[0], 2, f, hopeful, rtol, &estimate)
    if any_lane(wanted):
        march_all(rules, f, wanted, rtol, &estimate)
    return estimate
