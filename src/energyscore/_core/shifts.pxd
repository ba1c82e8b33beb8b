"""The shift m = mean - obs, in a unit whose powers neither overflow nor underflow."""

from .distance cimport difference_norm
from .elementary cimport unit_of, units_of
from .gathering cimport gather
from .jobs cimport GaussianJob, row
from .moment cimport Normals
from .simd cimport any_lane, dot, lanes, vabs, vec, vmax, zero


cdef inline void load_shift(
    const GaussianJob* job, Py_ssize_t case, double* shift, Normals* normals, int lane
) noexcept nogil:
    """One case, as a row."""
    cdef const double* mean = row(&job.mean, case)
    cdef const double* obs = row(&job.obs, case)
    cdef Py_ssize_t k, dim = job.dim
    cdef double unit
    lanes(&normals.shift_squared)[lane] = difference_norm(mean, obs, dim, &unit)
    lanes(&normals.shift_unit)[lane] = unit
    cdef double rescale = 1 if unit == 1 else 1 / unit
    for k in range(dim):
        shift[k] = (mean[k] - obs[k]) * rescale


cdef inline void load_shifts(
    const GaussianJob* job, Py_ssize_t first, int live, vec* shift, vec* spare, Normals* normals
) noexcept nogil:
    """One case in each lane."""
    cdef Py_ssize_t k, dim = job.dim
    cdef vec largest = zero()
    gather(shift, &job.mean, first, live, 0, dim)
    gather(spare, &job.obs, first, live, 0, dim)
    for k in range(dim):
        shift[k] = shift[k] - spare[k]
        largest = vmax(largest, vabs(shift[k]))
    normals.shift_unit = units_of(largest, unit_of)
    if any_lane(~(normals.shift_unit == 1.0)):
        for k in range(dim):
            shift[k] = shift[k] / normals.shift_unit
    normals.shift_squared = dot(shift, shift, dim)
