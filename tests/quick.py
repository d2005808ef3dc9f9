"""`pytest --quick`: every test that needs no other program, and no model but the shared one.

Nobody marks a test as slow. One is skipped at the moment when it starts a process or a training. Property
tests and those in a browser are skipped beforehand.
"""

import subprocess
import threading

import pytest

from causpref_training.engine.run import Run


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip tests that start a process or a training")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Playwright cannot be interrupted while it starts: it would leave its event loop running."""
    is_slow = "chromium" in item.fixturenames or item.get_closest_marker("hypothesis")
    if is_slow and item.config.getoption("--quick"):
        pytest.skip("--quick: it needs a browser, or tries many examples")


def skipping(function, reason):
    def skip(*arguments, **options):
        if threading.current_thread() is threading.main_thread():  # only there can a test be ended
            pytest.skip(f"--quick: {reason}")
        return function(*arguments, **options)

    return skip


@pytest.fixture(scope="session", autouse=True)
def quick(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            request.getfixturevalue("checkpoint")
            patch.setattr(Run, "stage", skipping(Run.stage, "it trains a model"))
            patch.setattr(
                subprocess.Popen, "__init__", skipping(subprocess.Popen.__init__, "it starts a process")
            )
        yield
