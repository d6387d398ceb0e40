import sys

import pytest

from tests.install.environments import CHECKOUT, run


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The sdist, and the wheel that `build` makes from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, cwd=folder)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}
