"""The scores for compiled callers. ``capi.pxd`` documents them."""

from libc.math cimport INFINITY, M_LN2, expm1
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset

from ._core.bindings cimport kernels
from ._core.jobs cimport (
    DENSE, FEW_DIMENSIONS, OBS_TERM, PAIR_TERM, Blend, EnsembleJob, GaussianJob, Rows, Rules,
    Tolerance,
)

from ._core.rules import rules_for
from ._inputs.limits import DENSE_DIM, MEMBERS, VARIABLES
from ._inputs.options import DEFAULT_RTOL, SMALLEST_POWER


cdef Py_ssize_t dense_limit = DENSE_DIM
cdef Py_ssize_t member_limit = MEMBERS
cdef Py_ssize_t variable_limit = VARIABLES
cdef double default_rtol = DEFAULT_RTOL
cdef double smallest_power = SMALLEST_POWER


cdef struct Header:
    Rules[2] rules  # for up to FEW_DIMENSIONS, and for more
    size_t size
    double central  # Blend.central of the energy score


cdef size_t header_bytes = sizeof(Header) + 64


cdef inline Header* header_of(void* workspace) noexcept nogil:
    """At the start of a cache line."""
    return <Header*> ((<uintptr_t> workspace + 63) & ~(<uintptr_t> 63))


cdef size_t workspace_size(Py_ssize_t dim, Py_ssize_t members) noexcept nogil:
    cdef GaussianJob gaussian
    cdef EnsembleJob ensemble
    cdef Py_ssize_t dim_limit = variable_limit if members else dense_limit
    if not (0 <= members <= member_limit and 0 < dim <= dim_limit):
        return 0
    if members:
        ensemble.dim, ensemble.members, ensemble.partners = dim, members, 0
        return header_bytes + kernels.ensemble_workspace(&ensemble)
    gaussian.form, gaussian.dim = DENSE, dim
    # The origin of norm_moment comes first.
    return header_bytes + dim * sizeof(double) + kernels.gaussian_workspace(&gaussian)


cdef int workspace_init(void* workspace, size_t size, double power) noexcept nogil:
    cdef Header* header = header_of(workspace)
    if header == NULL or size < header_bytes:
        return ES_BAD_ARGUMENT
    header.size = 0
    if not smallest_power <= power < 2:
        return ES_BAD_ARGUMENT
    with gil:
        table = b"".join([rules_for(power, dim).tobytes() for dim in (1, FEW_DIMENSIONS + 1)])
        memcpy(header.rules, <const char*> table, 2 * sizeof(Rules))
    header.central = -expm1((power / 2 - 1) * M_LN2)
    header.size = size
    return ES_OK


cdef inline bint fits(
    const Header* header, Py_ssize_t cases, Py_ssize_t dim, Py_ssize_t members
) noexcept nogil:
    return header != NULL and cases >= 0 and 0 < workspace_size(dim, members) <= header.size


cdef int blend_moments(
    Py_ssize_t cases, Py_ssize_t dim, const double* obs, const double* mean, const double* cov,
    double* value, double* error, Header* header,
) noexcept nogil:
    if not fits(header, cases, dim, 0):
        return ES_BAD_ARGUMENT
    cdef double* origin = <double*> (header + 1)
    cdef Blend blend = Blend(header.central if obs else 1, 1, INFINITY)
    cdef double evaluations
    cdef GaussianJob job
    memset(&job, 0, sizeof(job))
    if obs == NULL:
        memset(origin, 0, dim * sizeof(double))
    job.batch.cases = cases
    job.batch.workspace = origin + dim
    job.form = DENSE
    job.dim = dim
    job.obs = Rows(<double*> obs, dim, NULL) if obs else Rows(origin, 0, NULL)
    job.mean = Rows(<double*> mean, dim, NULL)
    job.matrix = Rows(<double*> cov, dim * dim, NULL)
    job.terms = Rows(<double*> &blend, 0, NULL)
    job.rules = &header.rules[dim > FEW_DIMENSIONS]
    job.rtol = default_rtol
    job.tolerance = Tolerance(2.0 ** -26, 0)
    job.value = Rows(value, 1, NULL)
    job.error = Rows(error, 1, NULL)
    job.evaluations = Rows(&evaluations, 0, NULL)
    return kernels.gaussian(&job) & (ES_INVALID_COVARIANCE | ES_NOT_CONVERGED)


cdef int es_normal(
    Py_ssize_t cases, Py_ssize_t dim, const double* obs, const double* mean, const double* cov,
    double* value, double* error, void* workspace,
) noexcept nogil:
    return blend_moments(cases, dim, obs, mean, cov, value, error, header_of(workspace))


cdef int norm_moment(
    Py_ssize_t cases, Py_ssize_t dim, const double* mean, const double* cov, double* value,
    double* error, void* workspace,
) noexcept nogil:
    return blend_moments(cases, dim, NULL, mean, cov, value, error, header_of(workspace))


cdef int es_ensemble(
    Py_ssize_t cases, Py_ssize_t members, Py_ssize_t dim, const double* obs, const double* fct,
    int fair, double* value, void* workspace,
) noexcept nogil:
    cdef Header* header = header_of(workspace)
    if members < 1 or not fits(header, cases, dim, members):
        return ES_BAD_ARGUMENT
    cdef EnsembleJob job
    memset(&job, 0, sizeof(job))
    job.batch.cases = cases
    job.batch.workspace = header + 1
    job.members = members
    job.dim = dim
    job.obs = Rows(<double*> obs, dim, NULL)
    job.fct = Rows(<double*> fct, members * dim, NULL)
    job.member_stride = dim
    job.variable_stride = 1
    job.power = header.rules[0].power
    job.terms = OBS_TERM | PAIR_TERM
    job.fair = fair != 0
    job.value = Rows(value, 1, NULL)
    return kernels.energy(&job) & ES_TOO_FEW_MEMBERS
