"""Print the polynomial in ``_core/folded.pxd``.

For standard normal N and z >= 0, E|z + N| = z + exp(-z^2 / 2) h(z). This fits h as a polynomial
in u = z / (z + PIVOT), weighted so that the error in E|z + N| is level.
"""

from mpmath import mp, mpf

PIVOT = 5
DEGREE = 14
LARGEST_Z = 9  # beyond it the correction is below 1e-19


def correction(z: mpf) -> mpf:
    return 2 * (mp.npdf(z) - z * mp.ncdf(-z))


def main() -> None:
    mp.dps = 60
    top = mpf(LARGEST_Z) / (LARGEST_Z + PIVOT)
    points = [top * (1 - mp.cospi((k + mpf(0.5)) / 200)) / 2 for k in range(200)]
    zs = [PIVOT * u / (1 - u) for u in points]
    design = mp.matrix(
        [
            [mp.exp(-z * z / 2) * u**k for k in range(DEGREE + 1)]
            for u, z in zip(points, zs, strict=True)
        ]
    )
    target = mp.matrix([correction(z) for z in zs])
    coefficients = mp.qr_solve(design, target)[0].apply(float)
    print("largest error:", mp.nstr(mp.norm(design * coefficients - target, mp.inf), 2))
    print(",\n".join(repr(float(c)) for c in coefficients))


if __name__ == "__main__":
    main()
