import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from harness import ROOT, Project
from logitlab.base.resources import thread_count

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# Idle BLAS threads otherwise spin, in every process, and take the cores from other tests.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"


def pytest_xdist_auto_num_workers():
    """One more than the cores, because DVC's queue and Dask's cluster leave a worker waiting."""
    return thread_count() + 1


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk every library that the tests import


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    for name in ("PYTHONDONTWRITEBYTECODE", "LOGITLAB_MEMORY", "DASK_SCHEDULER_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    """A scratch copy of the pipeline, with default params and no outputs."""
    return Project.copy_to(tmp_path / "project")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public tables with outside answers, which is not part of the project."""
    folder = Path(os.environ.get("LOGITLAB_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set LOGITLAB_REFERENCE_DATA to the folder of reference tables")
    return folder.resolve()
