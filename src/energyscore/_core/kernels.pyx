"""The table of kernels. This module is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New

from .crps cimport crps, crps_workspace
from .distance cimport distance
from .energy cimport energy
from .energy_gradient cimport energy_gradient
from .folded cimport univariate, univariate_workspace
from .gaussian cimport gaussian, gaussian_workspace
from .gradient cimport gradient, gradient_workspace
from .jobs cimport Kernels
from .kummer cimport kummer
from .members cimport ensemble_workspace
from .sampled cimport sampled
from .spectrum cimport spectrum, spectrum_workspace
from .variogram cimport variogram

cdef Kernels kernels = Kernels(
    gaussian_workspace, gaussian, gradient_workspace, gradient, spectrum_workspace, spectrum,
    kummer, distance, univariate_workspace, univariate, ensemble_workspace, energy,
    energy_gradient, sampled, variogram, crps_workspace, crps,
)

table = PyCapsule_New(&kernels, b"energyscore.kernels", NULL)
