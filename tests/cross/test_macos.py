"""The runtime, its runner and its example compile and link for macOS. Nothing is run."""

import struct
import subprocess
import sys

import pytest

from tests.cross.emulation import ROOT

pytestmark = pytest.mark.slow

MACH_O_64 = 0xFEEDFACF
CPU_TYPES = {"aarch64": 0x0100000C, "x86_64": 0x01000007}
FILE_TYPES = {"runtime/rushlight-run": 2, "runtime/librushlight.dylib": 6}


@pytest.mark.parametrize("architecture", CPU_TYPES)
def test_the_runtime_builds_for_macos(architecture, tmp_path):
    pytest.importorskip("ziglang", reason="`make test-cross` installs it")
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{architecture}-macos"]
    options = [
        "-DCMAKE_SYSTEM_NAME=Darwin",
        f"-DCMAKE_C_COMPILER={';'.join(compiler)}",
        # CMake insists on knowing this tool, though only installing would run it.
        "-DCMAKE_INSTALL_NAME_TOOL=false",
        "-DBUILD_SHARED_LIBS=ON",
        "-DRUSHLIGHT_WERROR=ON",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    for name, file_type in FILE_TYPES.items():
        header = struct.unpack_from("<II4xI", (tmp_path / name).read_bytes())
        assert header == (MACH_O_64, CPU_TYPES[architecture], file_type)
