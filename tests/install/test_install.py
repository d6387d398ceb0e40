"""The sdist, the wheel and a git URL, installed into new environments outside the checkout."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.install.environments import CHECKOUT, new_environment, run

pytestmark = [pytest.mark.slow, pytest.mark.install]

PINS = (CHECKOUT / "requirements/pins.txt").read_text().split()
TORCH = {"pinned": next(pin for pin in PINS if pin.startswith("torch==")), "newest": "torch"}


def tracked(folder):
    return set(run("git", "ls-files", "-z", cwd=CHECKOUT / folder).split("\0")) - {""}


def test_the_sdist_holds_the_repository_and_nothing_built(dist):
    with tarfile.open(dist["sdist"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert tracked(".") - names == set()
    assert [x for x in names - tracked(".") if x.endswith((".so", ".pyc", ".rush"))] == []
    assert {name.partition("/")[0] for name in names}.isdisjoint({".venv", "build", "dist"})


def test_the_wheel_holds_the_package_its_binding_and_its_licence(dist):
    with zipfile.ZipFile(dist["wheel"]) as archive:
        names = set(archive.namelist())
    assert tracked("src") - names == set()
    (binding,) = (name for name in names if name.endswith(".so"))
    assert binding.startswith("rushlight/runtime/_native.")
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    assert all(name.startswith(("rushlight/", "rushlight-")) for name in names)


@pytest.fixture(scope="module")
def base(dist, tmp_path_factory):
    return new_environment(tmp_path_factory.mktemp("base"), dist["wheel"])


@pytest.mark.parametrize(
    ("name", "extra"), [("compile", "compile"), ("nn", "compile"), ("export_coreml", "coreml")]
)
def test_a_name_that_needs_an_extra_says_what_to_install(base, tmp_path, name, extra):
    script = f"import rushlight; rushlight.{name}"
    assert f"pip install '.[{extra}]'" in run(base / "python", "-c", script, cwd=tmp_path, status=1)


@pytest.fixture(scope="module", params=TORCH)
def with_torch(request, tmp_path_factory):
    return new_environment(tmp_path_factory.mktemp(request.param), TORCH[request.param])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_compiles_a_model_that_the_base_install_runs(
    with_torch, source, dist, base, tmp_path
):
    # Older releases of pip refuse a git URL that has no host.
    repository = CHECKOUT.as_uri().replace("file://", "git+file://localhost")
    url = dist["wheel"].as_uri() if source == "wheel" else repository
    run(with_torch / "pip", "uninstall", "--yes", "rushlight")
    run(with_torch / "pip", "install", "--no-compile", f"rushlight[compile] @ {url}")
    shutil.copy(Path(__file__).with_name("first_model.py"), tmp_path)
    print(run(with_torch / "python", "first_model.py", cwd=tmp_path))

    compiling = "compile", "model.pt2", "-o", "model.rush"
    refusal = run(base / "rushlight", *compiling, cwd=tmp_path, status=6)
    assert "pip install '.[compile]'" in refusal
    assert "Traceback" not in refusal
    run(with_torch / "rushlight", *compiling, cwd=tmp_path)
    run(base / "rushlight", "run", "model.rush", "--input", "x=x.npy", "-o", "z.npz", cwd=tmp_path)
    (actual,) = np.load(tmp_path / "z.npz").values()
    np.testing.assert_allclose(actual, np.load(tmp_path / "y.npy"), atol=1e-4, strict=True)

    refusal = run(with_torch / "rushlight", "compile", "hf:.", "-o", "x", cwd=tmp_path, status=6)
    assert "pip install '.[hub]'" in refusal
    plan = run(with_torch / "pip", "install", "--dry-run", f"rushlight[hub] @ {url}")
    assert all(
        name in plan.rpartition("Would install")[2] for name in ("transformers", "tokenizers")
    )
