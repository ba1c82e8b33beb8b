// What Cython cannot say about xsimd: template arguments, bit casts and one shuffle.
#pragma once
#include <cstdint>
#include <xsimd/xsimd.hpp>

namespace simd {

using vec = xsimd::batch<double>;
using mask = xsimd::batch_bool<double>;

// The bits of x, moved so that its lowest twelve become sign and exponent.
inline vec low_bits_as_exponent(vec x) {
    return xsimd::bitwise_cast<double>(xsimd::bitwise_cast<std::uint64_t>(x) << 52);
}

#if XSIMD_WITH_AVX512F
// One instruction each, where xsimd takes eight.
inline vec zip_low(vec x, vec y) {
    return _mm512_permutex2var_pd(x, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), y);
}
inline vec zip_high(vec x, vec y) {
    return _mm512_permutex2var_pd(x, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), y);
}
#else
inline vec zip_low(vec x, vec y) { return xsimd::zip_lo(x, y); }
inline vec zip_high(vec x, vec y) { return xsimd::zip_hi(x, y); }
#endif

}  // namespace simd
