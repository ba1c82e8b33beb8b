"""Small matrix products on rows padded to whole vectors."""

from .simd cimport clear, splat, vec


cdef inline void combine_rows(
    vec* out, const double* coefficients, Py_ssize_t step, const vec* rows, Py_ssize_t count,
    Py_ssize_t stride, Py_ssize_t width,
) noexcept nogil:
    """out = the sum of coefficients[k step] times row k, over its first `width` vectors."""
    cdef vec[8] sums
    cdef vec coefficient
    cdef Py_ssize_t start, k
    cdef int j, run
    for start in range(0, width, 8):
        run = min(<Py_ssize_t> 8, width - start)
        clear(sums, 8)
        for k in range(count):
            coefficient = splat(coefficients[k * step])
            for j in range(8):
                if j == run:
                    break
                sums[j] = sums[j] + coefficient * rows[k * stride + start + j]
        for j in range(8):
            if j == run:
                break
            out[start + j] = sums[j]


cdef inline void multiply(
    vec* out, const double* left, Py_ssize_t left_stride, const vec* right, Py_ssize_t inner,
    Py_ssize_t rows, Py_ssize_t width, Py_ssize_t lower_lanes,
) noexcept nogil:
    """out += left' right, eight rows at a time, so `left` and `out` must be padded to eight.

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
                    sums[i] = sums[i] + column * left[k * left_stride + top + i]
            for i in range(8):
                out[(top + i) * width + j] = sums[i]
