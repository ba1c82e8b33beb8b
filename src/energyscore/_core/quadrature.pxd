"""Adaptive Gauss-Kronrod quadrature of s / Gamma(1 - s) f(t) t^(-1-s) over t > 0.

The integrand f vanishes at zero, starts to bend near t = 1 / scale and tends to a limit. One panel
over the whole axis usually suffices. Otherwise the integrator marches up in log t, where no
singularity can come near a panel, narrowing each step until it meets its share of the tolerance.
Each lane holds one integral, in units of its scale^-s, and does not affect the others.
"""

from libc.math cimport fabs

from .jobs cimport STEP_WIDTHS, Rules
from .panels cimport Integrands, Nodes, Samples, Sums, apply_panels, last_sample, node, nodes_of
from .simd cimport (
    LANES, any_lane, at, bits, lane_sum, lanes, load, mask, one, pop_lane, select, splat, vec, vmin,
    zero,
)


cdef extern from *:
    # The share of the remaining tolerance that one step of the march may use.
    const double STEP_SHARE "0.35"
    # Two samples of the noise can both be small by chance.
    const double NOISE_MARGIN "4.0"
    # Every transform that the core builds is dead long before this; squares of it stay finite.
    const double HORIZON "1e100"


cdef struct Estimate:
    vec value
    vec error
    vec evaluations
    bint converged  # in every lane


cdef inline Estimate whole_axis(
    const Rules* rules, const Integrands* f, mask wanted
) noexcept nogil:
    """One panel for all t.

    Its map squeezes large t against an end point, where a small eigenvalue can hide from the null
    rules. So the error also counts the harm that a singularity at each node could do.
    """
    cdef Nodes[LANES] nodes
    cdef Samples[LANES] samples
    cdef int lane, count = 0, left = bits(wanted)
    if not left:
        return Estimate(zero(), zero(), zero(), True)
    while left:
        lane = pop_lane(&left)
        nodes[count] = nodes_of(rules, &rules.whole, at(f.scale, lane), lane)
        count += 1
    cdef Sums sums = apply_panels(f, nodes, count, samples, rules)
    return Estimate(
        sums.kronrod, sums.null * rules.whole.gain + sums.hidden,
        select(wanted, splat(rules.size), zero()), True,
    )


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
    const Sums* sums, double rtol,
) noexcept nogil:
    """Take in the panel at `nodes`, and move them to the next. False if there is none."""
    cdef int lane = nodes.lane
    cdef double value = march.weight * at(sums.kronrod, lane)
    cdef double error = march.weight * at(sums.null, lane) * nodes.panel.gain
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
    cdef int i, lane, unfinished, count = 0, left = bits(wanted)
    while left:
        lane = pop_lane(&left)
        marches[lane] = March(0, 0, 1, 0, 0, 0, True)
        nodes[count] = nodes_of(rules, &rules.head, at(f.scale, lane), lane)
        count += 1
    while count:
        sums = apply_panels(f, nodes, count, samples, NULL)
        unfinished = 0
        for i in range(count):
            lane = nodes[i].lane
            nodes[unfinished] = nodes[i]
            if advance_march(
                rules, f, &marches[lane], &nodes[unfinished], &samples[i], &sums, rtol
            ):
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
    """The whole-axis panel is tried only in the `hopeful` lanes."""
    cdef Estimate estimate = whole_axis(rules, f, wanted & hopeful)
    wanted = wanted & ~(hopeful & (estimate.error <= estimate.value * rtol))
    if any_lane(wanted):
        march_all(rules, f, wanted, rtol, &estimate)
    return estimate
