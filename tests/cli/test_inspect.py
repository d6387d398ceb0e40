from tests.format.sample_program import DESCRIPTION

EXPECTED = """\
m.rush
  format   1
  targets  x86-64-v3, aarch64
  weights  5, 62 B
  state    steps: int64[]

forward
  input   x: float32[batch, 3]
  output  output: float32[batch, 2]
  where   batch <= 512

operator     inputs  calls
matmul_3f9a  2       2
concatenate  any     1
mylib::nms   1       1
"""


def test_the_summary_has_signatures_operators_and_weights(cli, sample):
    assert cli("inspect", "m.rush") == (0, EXPECTED, "")


def test_json_is_the_description(cli, sample):
    description = cli("inspect", sample, "--json").json
    assert description["methods"] == {"forward": DESCRIPTION}
    assert description["weights"] == {"count": 5, "form": None, "bytes": 62}


def test_bytecode_follows_the_summary_or_joins_the_json(cli, sample):
    listing = cli("inspect", "m.rush", "--bytecode").out.removeprefix(EXPECTED + "\n").splitlines()
    assert listing[-1].split() == ["14", "RETURN"]
    assert cli("inspect", "m.rush", "--bytecode", "--json").json["bytecode"] == listing
