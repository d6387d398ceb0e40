"""New environments outside the checkout, and commands run in them."""

import os
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None, status=0):
    """What the command printed. It finds none of the development environment's programs."""
    path = [folder for folder in os.get_exec_path() if not Path(folder).is_relative_to(sys.prefix)]
    environment = {**os.environ, "PATH": os.pathsep.join(path), "PYTHONPATH": ""}
    environment["RUSHLIGHT_CACHE_DIR"] = "cache"  # so no install is served by another's compile
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def new_environment(folder, *requirements):
    """The folder of its programs."""
    venv.create(folder, with_pip=True)
    run(folder / "bin/pip", "install", "--no-compile", *requirements)
    return folder / "bin"
