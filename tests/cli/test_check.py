from pathlib import Path

import numpy as np
import pytest

from rushlight import ptd
from rushlight.format.rush import bundle
from tests.format.sample_program import DEBUG, EXECUTABLE, weights


@pytest.fixture
def apart(cli):
    bundle.write("m.rush", EXECUTABLE, DEBUG, weights(), "w.ptd")


@pytest.mark.parametrize(("name", "kind"), [("m.rush", "program"), ("w.ptd", "weights")])
def test_a_sound_file_passes_and_a_damaged_weight_is_named(cli, apart, name, kind):
    result = cli("check", name, "--json")
    assert result.json == {"file": name, "kind": kind, "weights": 5, "checksums": True}

    data = bytearray(Path("w.ptd").read_bytes())
    data[data.rindex(weights()[3].tobytes())] ^= 1
    Path("w.ptd").write_bytes(data)
    result = cli("check", name)
    assert result.code == 3 and "'scale' does not match its checksum" in result.err


def test_rewritten_weights_can_be_checked_only_with_their_program(cli, apart):
    ptd.save("moved.ptd", ptd.open("w.ptd"), alignment=4096)
    assert "another tool rewrote it" in cli("check", "moved.ptd").err
    assert cli("check", "m.rush", "--weights-file", "moved.ptd").code == 0


def test_a_plain_weight_file_has_nothing_to_check_against(cli, apart):
    ptd.save("plain.ptd", {"a": np.ones(2)})
    result = cli("check", "plain.ptd")
    assert result.code == 0 and "no checksums" in result.out
    assert "has no manifest" in cli("check", "m.rush", "--weights-file", "plain.ptd").err
