import pytest

from rushlight.format.executable.weight_form import WeightForm, narrowest_form


@pytest.mark.parametrize(
    ("keys", "form"),
    [
        (["int8", "fc.weight:panels", "fc.weight:float32", "a:int4.weight"], None),
        (["table:int8", "fc.weight:int4", "small:float16"], WeightForm.INT4),
        (["fc.weight:int8:2"], WeightForm.INT8),
        (["fc.weight:float16", "fc.weight:scales:2"], WeightForm.FLOAT16),
    ],
)
def test_keys_tell_the_narrowest_form(keys, form):
    assert narrowest_form(keys) is form
