import signal
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.controller", "tests.support.postgres", "tests.support.processes"]

ROOT = Path(__file__).resolve().parents[1]
# CI cannot install these, so a test may skip for want of one.
MAY_BE_MISSING = (
    "simple_switch_grpc",
    "BMv2",
    "p4c",
    "PyTorch",
    "public data",
    "scheduling statistics",
    "SONiC's YANG models",
)

settings.register_profile("weft", derandomize=True, deadline=None, database=None)
settings.load_profile("weft")


@pytest.fixture(scope="session")
def public_data():
    """The folder of real topologies and traces, which is kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data folder {folder} is absent")
    return folder


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would each process that a test starts and interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--require-labs",
        action="store_true",
        help="fail a test that skips, unless it lacks only what CI cannot install, such as BMv2 or p4c",
    )
    parser.addoption("--long", action="store_true", help="also run the tests that are too slow for CI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-labs"):
        reason = report.longrepr[-1]
        if not any(word in reason for word in MAY_BE_MISSING):
            report.outcome = "failed"
            report.longrepr = f"this test must run here, but it would skip: {reason}"
    return report
