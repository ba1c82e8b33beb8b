import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--cases", type=int, default=300, help="random cases in the main property test"
    )
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and (skipped := reporter.stats.get("skipped")):
        reporter.write_line(f"\nSkipped, with --no-skips: {skipped[0].longrepr}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def cases(request):
    return request.config.getoption("--cases")


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that no test depends on which others run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
