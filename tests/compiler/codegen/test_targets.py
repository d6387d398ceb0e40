import pytest

from rushlight import CompileError, InputError
from rushlight.compiler.codegen import machine
from rushlight.compiler.codegen.targets import TARGETS, choose_targets, parse_target
from rushlight.format.executable.abi import CPU_FEATURES


def names(asked, host=()):
    return [target.name for target in choose_targets(asked, host)]


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("x86-64-v4", ["x86-64-v4", "x86-64-v3"]),
        ("x86-64-v3", ["x86-64-v3"]),
        ("x86-64-v2", ["x86-64-v2"]),
        ("aarch64", ["aarch64"]),
    ],
)
def test_the_default_is_the_hosts_best_and_a_common_one_below_it(host, expected):
    assert names(None, TARGETS[host].features) == expected


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("x86-64-v4+vnni", ["x86-64-v4+vnni", "x86-64-v3"]),
        ("x86-64-v3+vnni", ["x86-64-v3+vnni", "x86-64-v3"]),
        ("aarch64+dotprod", ["aarch64+dotprod", "aarch64"]),
    ],
)
def test_only_integer_weights_ask_for_the_hosts_dot_product(host, expected):
    features = parse_target(host).features
    assert [target.name for target in choose_targets(None, features, integers=True)] == expected
    assert not any("+" in name for name in names(None, features))


def test_the_hosts_features_are_those_that_the_loader_finds(monkeypatch):
    bits = sum(1 << CPU_FEATURES.index(name) for name in ("aarch64", "dotprod"))
    monkeypatch.setattr(machine._native, "cpu_features", lambda: bits)
    assert choose_targets(None, machine.host_features(), True)[0].name == "aarch64+dotprod"


def test_targets_come_best_first_and_once_each():
    asked = ["x86-64-v2", "X86_64_V3", "x86-64-v3+vnni", "x86-64-v3"]
    assert names(asked) == ["x86-64-v3+vnni", "x86-64-v3", "x86-64-v2"]
    assert names("all") == ["x86-64-v4", "x86-64-v3", "x86-64-v2", "aarch64"]


def test_the_loader_knows_every_feature_that_a_target_can_need():
    for target in TARGETS.values():
        whole = "+".join([target.name, *(extension.name for extension in target.extensions)])
        assert set(parse_target(whole).features) <= set(CPU_FEATURES)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("arm64", "Did you mean 'aarch64'"),
        ("aarch64+vnni", r"Its features: \+dotprod"),
        ([], "must be"),
        ([3], "must be"),
    ],
)
def test_a_wrong_target_says_what_is_right(asked, message):
    with pytest.raises(InputError, match=message):
        names(asked)


def test_an_unknown_processor_must_be_given_a_target():
    with pytest.raises(CompileError, match="Name one in `targets`"):
        names(None, {"riscv64"})
