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

inline void transpose(vec* rows) {
#if XSIMD_WITH_AVX512F
    // xsimd 14 transposes eight doubles through memory, one at a time.
    const __m512i low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    const __m512i high = _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15);
    for (int round = 0; round < 3; ++round) {
        vec zipped[8];
        for (int i = 0; i < 4; ++i) {
            zipped[2 * i] = _mm512_permutex2var_pd(rows[i], low, rows[i + 4]);
            zipped[2 * i + 1] = _mm512_permutex2var_pd(rows[i], high, rows[i + 4]);
        }
        for (int i = 0; i < 8; ++i) rows[i] = zipped[i];
    }
#else
    xsimd::transpose(rows, rows + vec::size);
#endif
}

}  // namespace simd
