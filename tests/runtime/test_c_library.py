"""The runtime without Python: its build, its programs, and its C API under the sanitizers."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.runtime import samples

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "runtime"
BUILDS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DRL_PLAIN_POSIX"],
    "thread": ["-fsanitize=thread"],
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read ELF files and /proc")


def run(*command, check=True, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_generated_header_is_current():
    generated = run(sys.executable, RUNTIME / "tools/generate_tables.py").stdout
    assert generated == (RUNTIME / "src/tables.h").read_text()


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")

    @functools.cache
    def build(name):
        sources = [Path(__file__).with_name("driver.c"), *sorted(RUNTIME.glob("src/*.c"))]
        flags = ["-std=c11", "-g", "-pthread", *BUILDS[name], "-I", RUNTIME / "include"]
        run("cc", *flags, *sources, "-lm", "-o", folder / name)
        return folder / name

    return build


@pytest.mark.parametrize(
    ("build", "scenario"),
    [
        *(("address", s) for s in ("api", "allocations", "damage", "threads", "pool", "forks")),
        *(("thread", s) for s in ("threads", "pool")),
    ],
)
def test_the_c_api_is_clean_under_the_sanitizers(driver, build, scenario, tmp_path):
    path = samples.everything().save(tmp_path / "model.rush")
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    fixed_addresses = (
        ["setarch", "-R"] if run("setarch", "-R", "true", check=False).stderr == "" else []
    )
    assert run(*fixed_addresses, driver(build), scenario, path).stderr == ""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake")
    options = ["-DBUILD_SHARED_LIBS=ON", "-DRUSHLIGHT_WERROR=ON", "-DCMAKE_INSTALL_LIBDIR=lib"]
    run("cmake", "-S", ROOT, "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build")
    run("cmake", "--install", folder / "build", "--strip", "--prefix", folder / "prefix")
    return folder / "prefix"


def test_the_library_is_small_and_exports_only_its_header(installed):
    library = installed / "lib/librushlight.so"
    assert library.stat().st_size < 100_000
    with library.open("rb") as file:
        elf = ELFFile(file)
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        exported = {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF" and s.name}
    assert {name.partition(".")[0] for name in needed} <= {"libc", "libm", "libpthread"}
    header = (installed / "include/rushlight.h").read_text()
    assert exported == set(re.findall(r"^RL_API .*?(rl_\w+)\(", header, re.MULTILINE))


def test_the_example_builds_against_the_installed_package(installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C)\nfind_package(rushlight REQUIRED)\n"
        f'add_executable(example "{RUNTIME}/examples/call_model.c")\n'
        "target_link_libraries(example rushlight::rushlight)\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", tmp_path / "build")
    path = samples.counter().save(tmp_path / "model.rush")
    assert run(tmp_path / "build/example", path, "1.5", "-2").stdout.split() == ["11.5", "18"]


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("int32", np.arange(24, dtype=np.int32).reshape(2, 3, 4)),
        ("float64", np.asfortranarray(np.arange(24, dtype=">f8").reshape(2, 3, 4))),
        ("bool", np.array(True)),
        ("float16", np.zeros((3, 0), np.float16)),
        ("bfloat16", np.array([1.00390625, 1.01171875, -np.inf, np.nan], np.float32)),
    ],
)
def test_the_runner_reads_and_writes_npy(installed, tmp_path, dtype, array):
    path = samples.identity(dtype, ("n",) * array.ndim).save(tmp_path / "model.rush")
    np.save(tmp_path / "x.npy", array)
    run(installed / "bin/rushlight-run", path, "x.npy", "-o", "y.npy", "--verify", cwd=tmp_path)
    expected = array.astype(ml_dtypes.bfloat16).astype("f4") if dtype == "bfloat16" else array
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), expected.astype(expected.dtype.name), strict=True
    )


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([], 0, "input x: float32 of rank 1"),
        (["x.npy"], 2, "give a file for each input and output"),
        (["x.npy", "-o", "y.npy"], 1, "x is int64, but must be float32"),
        (["model.rush", "-o", "y.npy"], 1, "model.rush: it is not a .npy file"),
        (["--method", "other"], 1, "no method other; it has forward"),
        (["--threads", "0"], 2, "usage:"),
    ],
)
def test_the_runner_explains_itself(installed, tmp_path, arguments, status, text):
    path = samples.counter().save(tmp_path / "model.rush")
    np.save(tmp_path / "x.npy", np.arange(2))
    result = run(installed / "bin/rushlight-run", path, *arguments, cwd=tmp_path, check=False)
    assert result.returncode == status
    assert text in (result.stderr if status else result.stdout)


@pytest.fixture(scope="module")
def cpu_counter(tmp_path_factory):
    """A program whose exit status is the count of CPUs, by the /proc and /sys of its folder."""
    folder = tmp_path_factory.mktemp("cpus")
    (folder / "main.c").write_text(
        "int rl_usable_cpus(void); int main() { return rl_usable_cpus(); }"
    )
    sources = [folder / "main.c", RUNTIME / "src/platform.c", RUNTIME / "src/error.c"]
    flags = ['-DRL_SYSTEM_ROOT="."', "-pthread", "-I", RUNTIME / "include"]
    run("cc", *flags, *sources, "-o", folder / "count")
    return folder / "count"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("2:cpu,cpuacct:/c", {"cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10"}, 1),
        ("2:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, None),
    ],
)
def test_the_default_threads_respect_cgroup_quotas(cpu_counter, tmp_path, groups, files, quota):
    files = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    cpus = len(os.sched_getaffinity(0))
    assert run(cpu_counter, cwd=tmp_path, check=False).returncode == min(cpus, quota or cpus) % 256
