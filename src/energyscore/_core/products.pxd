"""Small matrix products on rows padded to whole vectors."""

from .simd cimport vec, zero


cdef inline void combine_rows(
    vec* out, const double* coefficients, const vec* rows, Py_ssize_t count, Py_ssize_t width
) noexcept nogil:
    cdef vec total
    cdef Py_ssize_t j, k
    for j in range(width):
        total = zero()
        for k in range(count):
            total = total + rows[k * width + j] * coefficients[k]
        out[j] = total


cdef inline void multiply(
    vec* out, const double* left, Py_ssize_t inner_stride, Py_ssize_t row_stride,
    const vec* right, Py_ssize_t inner, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t lower_lanes,
) noexcept nogil:
    """out += left right, eight rows at a time, so `left` and `out` must be padded to eight rows.

    With `lower_lanes` the vector length, blocks above the diagonal are skipped.
    """
    cdef vec[8] sums
    cdef vec column
    cdef Py_ssize_t top, j, k, across
    cdef int i
    for top in range(0, rows, 8):
        across = min(width, (top + 8) // lower_lanes) if lower_lanes else width
        for j in range(across):
            for i in range(8):
                sums[i] = out[(top + i) * width + j]
            for k in range(inner):
                column = right[k * width + j]
                for i in range(8):
                    sums[i] = sums[i] + column * left[k * inner_stride + (top + i) * row_stride]
            for i in range(8):
                out[(top + i) * width + j] = sums[i]
