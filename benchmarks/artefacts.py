"""The files that the benchmark runs, built in child processes and kept under `build/bench/`."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import engines

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "build" / "bench"


class EngineError(Exception):
    """An engine cannot export, load or correctly run a case."""


def model_folder(model: str) -> Path:
    """Where a model's files are. Other versions of its libraries may define it differently."""
    versions = (f"{name}-{importlib.metadata.version(name)}" for name in ("torch", "transformers"))
    return CACHE / "_".join(versions) / model


def artefact(model: str, engine: str, *, rebuild: bool = False) -> Path:
    """The folder that holds `model` as `engine` exported it. Failures are remembered too."""
    folder = model_folder(model) / f"{engine}-{engines.version(engine)}"
    outcome, log = folder / "outcome.txt", folder / "build.log"
    if rebuild or not outcome.exists():
        print(f"Building {model} for {engine}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [sys.executable, "-m", __name__, model, engine, str(folder)]
        with log.open("w") as stream:
            child = subprocess.run(command, cwd=ROOT, stdout=stream, stderr=subprocess.STDOUT)
        if not outcome.exists():
            raise EngineError(f"the build ended with status {child.returncode}; see {log}")
    if failure := outcome.read_text():
        raise EngineError(f"cannot export: {failure}")
    return folder


def summary(error: BaseException) -> str:
    """An exception on one short line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:200]


def _build(model: str, engine: str, folder: Path) -> None:
    from benchmarks import models

    # A missing package or a failed download is no verdict on the engine, so it leaves no outcome.
    exporter = engines.import_engine(engine)
    subject = models.load(model)
    try:
        exporter.build(subject, folder)
    except Exception as error:
        (folder / "outcome.txt").write_text(summary(error))
        raise
    (folder / "outcome.txt").touch()


if __name__ == "__main__":
    _build(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
