"""Imported first by every stage, to stop it under the wrong Python or the wrong logitlab."""

import gc
import os
import sys

# At Python's default of 700 new objects, collections take a tenth of the time of the imports.
gc.set_threshold(50_000)
# OpenBLAS's idle threads otherwise spin for a tenth of a second, on cores that other work needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

try:
    import pydantic  # noqa: F401  (stands for all of the libraries)

    from logitlab.base.errors import LogitlabError
    from logitlab.base.package import require_pinned
except ImportError as error:  # DVC runs whichever `python` is first on PATH
    sys.exit(
        f"error: {sys.executable} is not this project's Python ({error}). Run `make install`, "
        "then `source .venv/bin/activate`."
    )

try:
    require_pinned()
except LogitlabError as error:
    sys.exit(f"error: {error}")
