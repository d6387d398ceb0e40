import os
import tempfile

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """One compile cache for the whole run, apart from the user's. Workers inherit it."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="rushlight-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["RUSHLIGHT_CACHE_DIR"] = folder.name
