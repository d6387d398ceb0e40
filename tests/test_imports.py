"""What import-linter cannot hold: imports that really run, and cycles between single files."""

import graphlib
import subprocess
import sys

import grimp


def test_the_compiler_imports_without_pytorch():
    script = """
import importlib, pkgutil, sys
sys.modules.update(torch=None, sympy=None)
import rushlight.compiler as compiler
for module in pkgutil.walk_packages(compiler.__path__, "rushlight.compiler."):
    if ".frontends.torch." not in module.name:
        print(importlib.import_module(module.name).__name__)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    wanted = {"driver", "lowering.rules.convolution", "check.comparison", "signature.declaration"}
    assert {f"rushlight.compiler.{name}" for name in wanted} <= set(result.stdout.split())


def test_no_files_import_each_other():
    graph = grimp.build_graph("rushlight", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
