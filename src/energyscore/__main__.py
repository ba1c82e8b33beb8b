"""``python -m energyscore`` checks an installation, and exits with 1 if a check fails."""

import argparse
import sys

import numpy as np

from ._studies.audit import audit


def main() -> int:
    """Audit seeded forecasts of every rank in 12 dimensions, from near the outcome to far off."""
    argparse.ArgumentParser(
        "python -m energyscore", description="Check this installation."
    ).parse_args()
    d = 12
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((d, d, d)) * np.tri(d)[:, None, :]
    obs = rng.standard_normal((d, d)) * np.geomspace(0.01, 100, d)[:, None]
    report = audit(obs, np.zeros(d), factors @ factors.transpose(0, 2, 1))
    print(report)
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
