"""Print the polynomial in ``_core/elementary.pxd``: Q in expm1(r) = r + r^2 Q(r)."""

from mpmath import mp

TERMS = 10


def main() -> None:
    mp.dps = 60
    edge = mp.log(2) / 2
    coefficients, error = mp.chebyfit(
        lambda r: mp.hyp1f1(1, 3, r) / 2, [-edge, edge], TERMS, error=True, asc=True
    )
    print("largest relative error:", mp.nstr(error * edge, 2))
    print(",\n".join(repr(float(c)) for c in coefficients))


if __name__ == "__main__":
    main()
