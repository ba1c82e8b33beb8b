"""Arrays to kernels: choose the instruction set, describe one block of cases, release the GIL.

Inputs may be of any real dtype and layout, and broadcast to the shape of the outputs.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memset

from .jobs cimport (
    FEW_DIMENSIONS, LANE_SPECTRUM_LIMIT, NETWORK_LIMIT, Batch, DistanceJob, EnsembleJob, Form,
    GaussianJob, KummerJob, Rows, Rules, SpectrumJob, Status, Terms, Tolerance, UnivariateJob,
)

import os
from importlib import import_module

cnp.import_array()


# Declared here because a cimport of numpy.random would import it, which takes 10 ms.
cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void* state
        double (*next_double)(void*) noexcept nogil


cdef extern from *:
    """
    #if defined(__x86_64__)
    #define CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #else
    #define CPU_HAS(feature) 0
    #endif
    #define HAS_AVX2 (CPU_HAS("avx2") && CPU_HAS("fma"))
    #define HAS_AVX512 (HAS_AVX2 && CPU_HAS("avx512f") && CPU_HAS("avx512cd") \\
        && CPU_HAS("avx512dq") && CPU_HAS("avx512bw") && CPU_HAS("avx512vl"))
    """
    const bint HAS_AVX2
    const bint HAS_AVX512
    const char* ENERGYSCORE_VERSION


VERSION = ENERGYSCORE_VERSION.decode()
SUPPORTED = ("baseline",) + ("avx2",) * HAS_AVX2 + ("avx512",) * HAS_AVX512
INSTRUCTION_SET = os.environ.get("ENERGYSCORE_ISA") or SUPPORTED[len(SUPPORTED) - 1]
if INSTRUCTION_SET not in SUPPORTED:
    raise ImportError(f"ENERGYSCORE_ISA is {INSTRUCTION_SET!r}; this CPU supports {SUPPORTED}")
kernels = <const Kernels*> PyCapsule_GetPointer(
    import_module(f"energyscore._core.kernels_{INSTRUCTION_SET}").table, b"energyscore.kernels"
)

INVALID = Status.INVALID
NOT_CONVERGED = Status.NOT_CONVERGED
CLIPPED = Status.CLIPPED
DIVERGED = Status.DIVERGED
HAS_NAN = Status.HAS_NAN
TOO_FEW = Status.TOO_FEW
SINGULAR = Status.SINGULAR
DENSE = Form.DENSE
DENSE_CHOLESKY = Form.DENSE_CHOLESKY
DIAGONAL = Form.DIAGONAL
SPECTRAL = Form.SPECTRAL
LOW_RANK = Form.LOW_RANK
OBS_TERM = Terms.OBS_TERM
PAIR_TERM = Terms.PAIR_TERM
RULES_BYTES = sizeof(Rules)
FEW = FEW_DIMENSIONS
SMALL_SPECTRUM = LANE_SPECTRUM_LIMIT
SMALL_ENSEMBLE = NETWORK_LIMIT


cdef class Call:
    """The batch of one kernel call, and the temporaries that must outlive it."""

    cdef list temporaries
    cdef int ndim
    cdef const cnp.npy_intp* shape
    cdef Batch* batch

    @staticmethod
    cdef Call start(Batch* batch, size_t size, cnp.ndarray output, int core, cnp.ndarray cancel):
        cdef Call call = Call.__new__(Call)
        memset(batch, 0, size)
        call.temporaries = []
        call.ndim = output.ndim - core
        call.shape = output.shape
        call.batch = batch
        batch.cases = 1
        for axis in range(call.ndim):
            batch.cases *= call.shape[axis]
        batch.cancel = <const int*> cancel.data
        return call

    cdef void* allocate(self, cnp.npy_intp size) except NULL:
        cdef cnp.ndarray block = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
        self.temporaries.append(block)
        return block.data

    cdef cnp.ndarray doubles(self, cnp.ndarray array, int contiguous_axes):
        """Cast or copy only if need be; before broadcasting, which would multiply the cost."""
        cdef cnp.npy_intp expected = sizeof(double)
        cdef bint contiguous = True
        cdef int axis
        if cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE or not cnp.PyArray_ISBEHAVED_RO(array):
            array = array.astype(float, order="C" if contiguous_axes else "K")
        for axis in range(array.ndim - 1, array.ndim - 1 - contiguous_axes, -1):
            contiguous &= array.shape[axis] == 1 or array.strides[axis] == expected
            expected *= array.shape[axis]
        if not contiguous:
            array = cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
        self.temporaries.append(array)
        return array

    cdef Rows rows(self, cnp.ndarray array, int core) except *:
        if array is None:
            return Rows(NULL, 0, NULL)
        return self.locate(self.doubles(array, core), core)

    cdef Rows locate(self, cnp.ndarray array, int core) except *:
        cdef Py_ssize_t[64] strides
        cdef Py_ssize_t stride = 0, run = 1, i, k
        cdef bint uniform = True
        cdef int axis, own
        for axis in range(self.ndim - 1, -1, -1):
            own = axis - self.ndim + array.ndim - core
            strides[axis] = 0
            if own >= 0 and array.shape[own] != 1:
                if array.shape[own] != self.shape[axis]:
                    raise AssertionError("an operand does not broadcast to its block")
                strides[axis] = array.strides[own] // <Py_ssize_t> sizeof(double)
            if self.shape[axis] > 1:
                if run == 1:
                    stride = strides[axis]
                uniform &= strides[axis] == stride * run
                run *= self.shape[axis]
        if uniform or self.batch.cases == 0:
            return Rows(<double*> array.data, stride, NULL)
        cdef Py_ssize_t* offsets = <Py_ssize_t*> self.allocate(run * sizeof(Py_ssize_t))
        offsets[0] = 0
        run = 1
        for axis in range(self.ndim - 1, -1, -1):
            for i in range(1, self.shape[axis]):
                for k in range(run):
                    offsets[i * run + k] = offsets[k] + i * strides[axis]
            run *= self.shape[axis]
        return Rows(<double*> array.data, 0, offsets)


cdef inline Py_ssize_t length(cnp.ndarray array, int from_end):
    return array.shape[array.ndim - from_end]


def gaussian(
    Form form, cnp.ndarray obs, cnp.ndarray mean, cnp.ndarray matrix, cnp.ndarray var,
    cnp.ndarray terms, cnp.ndarray rules, double rtol, double noise, double absolute,
    cnp.ndarray cancel, cnp.ndarray value, cnp.ndarray error=None, cnp.ndarray evaluations=None,
    cnp.ndarray by_mean=None, cnp.ndarray by_matrix=None, cnp.ndarray by_var=None,
    cnp.ndarray nullity=None,
):
    """Scores, and gradients if by_mean is given. Returns the status and the case at fault."""
    cdef GaussianJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), value, 0, cancel)
    cdef int status
    cdef bint plain = by_mean is None
    job.form = form
    job.dim = length(mean, 1)
    job.rank = length(matrix, 1) if form == Form.LOW_RANK else 0
    job.obs = call.rows(obs, 1)
    job.mean = call.rows(mean, 1)
    job.matrix = call.rows(matrix, 2)
    job.var = call.rows(var, 1)
    job.terms = call.rows(terms, 1)
    job.rules = <const Rules*> rules.data
    job.rtol = rtol
    job.tolerance = Tolerance(noise, absolute)
    job.value = call.rows(value, 0)
    job.error = call.rows(error, 0)
    job.evaluations = call.rows(evaluations, 0)
    job.by_mean = call.rows(by_mean, 1)
    job.by_matrix = call.rows(by_matrix, 2)
    job.by_var = call.rows(by_var, 1)
    job.nullity = call.rows(nullity, 0)
    job.batch.workspace = call.allocate(
        kernels.gaussian_workspace(&job) if plain else kernels.gradient_workspace(&job)
    )
    with nogil:
        status = kernels.gaussian(&job) if plain else kernels.gradient(&job)
    return status, job.batch.culprit


def spectrum(
    cnp.ndarray matrix, double noise, double absolute, cnp.ndarray cancel, cnp.ndarray values,
    cnp.ndarray vectors,
):
    cdef SpectrumJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), values, 1, cancel)
    cdef int status
    job.dim = length(matrix, 1)
    job.matrix = call.rows(matrix, 2)
    job.tolerance = Tolerance(noise, absolute)
    job.values = call.rows(values, 1)
    job.vectors = call.rows(vectors, 2)
    job.batch.workspace = call.allocate(kernels.spectrum_workspace(&job))
    with nogil:
        status = kernels.spectrum(&job)
    return status, job.batch.culprit


def kummer(double exponent, double half_dim, cnp.ndarray x, cnp.ndarray cancel, cnp.ndarray value):
    cdef KummerJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), value, 0, cancel)
    job.exponent = exponent
    job.half_dim = half_dim
    job.x = call.rows(x, 0)
    job.value = call.rows(value, 0)
    with nogil:
        kernels.kummer(&job)


def distance(cnp.ndarray first, cnp.ndarray second, cnp.ndarray cancel, cnp.ndarray value):
    cdef DistanceJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), value, 0, cancel)
    job.dim = length(first, 1)
    job.first = call.rows(first, 1)
    job.second = call.rows(second, 1)
    job.value = call.rows(value, 0)
    with nogil:
        kernels.distance(&job)


def univariate(
    cnp.ndarray obs, cnp.ndarray mean, cnp.ndarray sigma, cnp.ndarray weights, cnp.ndarray cancel,
    cnp.ndarray value,
):
    cdef UnivariateJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), value, 0, cancel)
    cdef int status
    job.components = length(mean, 1)
    job.obs = call.rows(obs, 0)
    job.mean = call.rows(mean, 1)
    job.sigma = call.rows(sigma, 1)
    job.weights = call.rows(weights, 1)
    job.value = call.rows(value, 0)
    job.batch.workspace = call.allocate(kernels.univariate_workspace(&job))
    with nogil:
        status = kernels.univariate(&job)
    return status, job.batch.culprit


def ensemble(
    str kernel, cnp.ndarray obs, cnp.ndarray fct, cnp.ndarray weights, cnp.ndarray scale,
    double power, int terms, bint fair, bint omit, bint marginalize, cnp.ndarray cancel,
    cnp.ndarray value, cnp.ndarray error=None, object generator=None, Py_ssize_t partners=0,
    cnp.ndarray pair_weights=None, cnp.ndarray by_obs=None, cnp.ndarray by_fct=None,
    cnp.ndarray by_weights=None,
):
    """Run one of the kernels on members (..., M, d), and return its status."""
    cdef EnsembleJob job
    cdef Call call = Call.start(&job.batch, sizeof(job), value, 0, cancel)
    cdef bitgen_t* bits
    cdef int (*run)(EnsembleJob*) noexcept nogil
    cdef int status
    fct = call.doubles(fct, 0)
    job.members = length(fct, 2)
    job.dim = length(fct, 1)
    job.obs = call.rows(obs, 1)
    job.fct = call.locate(fct, 2)
    job.member_stride = fct.strides[fct.ndim - 2] // <Py_ssize_t> sizeof(double)
    job.variable_stride = fct.strides[fct.ndim - 1] // <Py_ssize_t> sizeof(double)
    job.weights = call.rows(weights, 1)
    job.scale = call.rows(scale, 1)
    job.power = power
    job.terms = terms
    job.fair = fair
    job.omit = omit
    job.marginalize = marginalize
    if generator is not None:
        bits = <bitgen_t*> PyCapsule_GetPointer(generator.bit_generator.capsule, b"BitGenerator")
        job.uniform = bits.next_double
        job.random_state = bits.state
    job.partners = partners
    job.pair_weights = call.rows(pair_weights, 2)
    job.value = call.rows(value, 0)
    job.error = call.rows(error, 0)
    job.by_obs = call.rows(by_obs, 1)
    job.by_fct = call.rows(by_fct, 2)
    job.by_weights = call.rows(by_weights, 1)
    job.batch.workspace = call.allocate(
        kernels.crps_workspace(&job) if kernel == "crps" else kernels.ensemble_workspace(&job)
    )
    run = (
        kernels.energy if kernel == "energy"
        else kernels.crps if kernel == "crps"
        else kernels.sampled if kernel == "sampled"
        else kernels.variogram if kernel == "variogram"
        else kernels.energy_gradient
    )
    with nogil:
        status = run(&job)
    return status
