"""Writes every stage of the zoo's compiles to a folder, kernels' assembly included.

A change that should leave the generated code alone is shown to, by `diff -r` of two such folders.
Options that it does not know go to `rushlight compile`, as in `--target all --weights int8`.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import rushlight
from rushlight import cli
from tests.zoo import pretrained, small

_BUILDERS = dict.fromkeys(pretrained.PRETRAINED, pretrained.build)
_BUILDERS |= dict.fromkeys(small.SMALL, small.build)


def dump(name, folder, options):
    entry = _BUILDERS[name](name)
    example = entry.make_inputs(*entry.sizes[0])
    method = rushlight.Method(entry.module, example, shapes=entry.shapes, where=entry.where)
    sys.modules["zoo_entry"] = SimpleNamespace(method=lambda: method)
    with tempfile.TemporaryDirectory() as scratch:
        output = ["-o", f"{scratch}/model.rush", "--dump", str(folder / name)]
        try:
            cli.main(["compile", "zoo_entry:method", *output, "--no-check", "--no-cache", *options])
        except SystemExit as end:
            if end.code:
                raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=_BUILDERS, default=list(_BUILDERS))
    arguments, options = parser.parse_known_args()
    for name in arguments.models:
        dump(name, arguments.folder, options)


if __name__ == "__main__":
    main()
