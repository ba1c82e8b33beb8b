import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--cases", type=int, default=300, help="random cases in the main property test"
    )


@pytest.fixture
def cases(request):
    return request.config.getoption("--cases")


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that no test depends on which others run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
