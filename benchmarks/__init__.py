"""Speed and memory of energyscore beside its peers. Run ``python -m benchmarks --help``."""

import os

# Read when a library loads, so set first. It also caps energyscore's default ``workers``.
os.environ["OMP_NUM_THREADS"] = "1"
