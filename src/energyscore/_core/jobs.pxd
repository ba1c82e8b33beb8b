"""What passes between the bindings and the kernels: plain C, the same for every instruction set."""


cdef enum Status:
    # Flags. A kernel stops at the first of these two:
    INVALID = 1  # not a covariance, or a negative variance
    CANCELLED = 2
    FATAL = INVALID | CANCELLED
    # and carries on after these:
    NOT_CONVERGED = 4
    CLIPPED = 8  # a negative eigenvalue too large to ignore was set to zero
    DIVERGED = 16  # a gradient does not exist
    HAS_NAN = 32
    TOO_FEW = 64  # the estimator needs two members
    SINGULAR = 128  # a dense covariance needs its eigenbasis for the gradient


cdef enum Form:
    # The meaning of GaussianJob.matrix and GaussianJob.var.
    DENSE  # covariance, -
    DENSE_CHOLESKY  # the same, factored whole at every node
    DIAGONAL  # -, variances
    SPECTRAL  # eigenvectors as rows, eigenvalues; a gradient is in that basis and needs no rows
    LOW_RANK  # factor, variances


cdef enum Terms:
    OBS_TERM = 1
    PAIR_TERM = 2


cdef enum:
    NODES = 48  # of the longest rule: 47 Kronrod nodes and an end point
    # Up to this many, singularities are mild and the medium rule is enough.
    FEW_DIMENSIONS = 4
    STEP_WIDTHS = 6
    # Up to these dimensions a matrix is reduced in one lane, beside others.
    LANE_REDUCTION_LIMIT = 64
    LANE_SPECTRUM_LIMIT = 160
    # Up to this many members a sorting network beats numpy.sort.
    NETWORK_LIMIT = 1024


cdef struct Rows:
    # One operand of a batch, with strides in doubles. NULL data is an absent operand.
    double* data
    Py_ssize_t stride
    const Py_ssize_t* offsets  # of each case, where no single stride describes them


cdef inline double* row(const Rows* rows, Py_ssize_t case) noexcept nogil:
    return rows.data + (rows.offsets[case] if rows.offsets else case * rows.stride)


cdef inline bint is_constant(const Rows* rows) noexcept nogil:
    return rows.stride == 0 and rows.offsets == NULL


cdef struct Panel:
    # Mirrors rules.PANEL, which explains the fields.
    double[NODES] node
    double[3][NODES] weight
    double[3][NODES] risk
    double[3] limit_weight
    double span
    double decay
    double gain
    double reach
    double padding  # to a whole number of cache lines


cdef struct Rules:
    # Mirrors rules.RULES. It is read fastest from the start of a cache line.
    Panel whole
    Panel[2] halves
    Panel head
    Panel[STEP_WIDTHS] steps
    double power
    double tail_weight
    double size
    double[5] padding


cdef struct Batch:
    Py_ssize_t cases
    void* workspace
    const int* cancel  # polled in long loops; may be NULL
    Py_ssize_t culprit  # the case that was INVALID


cdef inline bint cancelled(const int* flag) noexcept nogil:
    return flag != NULL and (<const volatile int*> flag)[0]


cdef inline int refuse(Batch* batch, Py_ssize_t case) noexcept nogil:
    batch.culprit = case
    return INVALID


cdef struct Tolerance:
    double noise  # asymmetry and negative eigenvalues accepted, as a share of the norm
    double absolute  # and in absolute terms


cdef struct GaussianJob:
    Batch batch
    Form form
    Py_ssize_t dim
    Py_ssize_t rank
    Rows obs
    Rows mean
    Rows matrix
    Rows var
    Rows terms  # a Blend for each case
    const Rules* rules
    double rtol
    Tolerance tolerance
    Rows value
    Rows error
    Rows evaluations
    Rows by_mean  # gradients
    Rows by_matrix
    Rows by_var
    Rows nullity  # of the cases that are DIVERGED or SINGULAR, and zero for the rest


cdef struct Blend:
    # The integrand is central (1 - D) + shift D (1 - g), with g = exp(-t q) for a Gaussian and
    # (1 + 2 t q / df)^(power / 2 - df / 2) for Student's t.
    double central
    double shift
    double df


cdef struct SpectrumJob:
    Batch batch
    Py_ssize_t dim
    Rows matrix
    Tolerance tolerance
    Rows values
    Rows vectors


cdef struct KummerJob:
    Batch batch
    double exponent
    double half_dim
    Rows x
    Rows value


cdef struct DistanceJob:
    Batch batch
    Py_ssize_t dim
    Rows first
    Rows second
    Rows value


cdef struct UnivariateJob:
    Batch batch
    Py_ssize_t components
    Rows obs
    Rows mean
    Rows sigma
    Rows weights
    Rows value


cdef struct EnsembleJob:
    Batch batch
    Py_ssize_t members
    Py_ssize_t dim
    Rows obs
    Rows fct
    Py_ssize_t member_stride
    Py_ssize_t variable_stride
    Rows weights  # at most 1
    Rows scale
    double power
    double least_plain  # the smallest term that needs no rescaling; `energy` sets it
    int terms
    bint fair
    bint omit
    bint marginalize
    double (*uniform)(void* state) noexcept nogil  # if given, members are packed in random order
    void* random_state
    Py_ssize_t partners
    Rows pair_weights  # of the variogram score
    Rows value
    Rows error
    Rows by_obs
    Rows by_fct
    Rows by_weights


cdef struct Kernels:
    # Each kernel returns Status flags; each *_workspace, the bytes that its kernels need.
    size_t (*gaussian_workspace)(const GaussianJob*) noexcept nogil
    int (*gaussian)(GaussianJob*) noexcept nogil
    size_t (*gradient_workspace)(const GaussianJob*) noexcept nogil
    int (*gradient)(GaussianJob*) noexcept nogil
    size_t (*spectrum_workspace)(const SpectrumJob*) noexcept nogil
    int (*spectrum)(SpectrumJob*) noexcept nogil
    int (*kummer)(KummerJob*) noexcept nogil
    int (*distance)(DistanceJob*) noexcept nogil
    size_t (*univariate_workspace)(const UnivariateJob*) noexcept nogil
    int (*univariate)(UnivariateJob*) noexcept nogil
    size_t (*ensemble_workspace)(const EnsembleJob*) noexcept nogil
    int (*energy)(EnsembleJob*) noexcept nogil
    int (*energy_gradient)(EnsembleJob*) noexcept nogil
    int (*sampled)(EnsembleJob*) noexcept nogil
    int (*variogram)(EnsembleJob*) noexcept nogil
    size_t (*crps_workspace)(const EnsembleJob*) noexcept nogil
    int (*crps)(EnsembleJob*) noexcept nogil
