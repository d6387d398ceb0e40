"""The forms in which weights can be stored."""

from enum import Enum

from rushlight.errors import InputError


class WeightForm(Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    INT4 = "int4"

    @property
    def bits(self) -> int | None:
        """Those of an integer form."""
        return {WeightForm.INT8: 8, WeightForm.INT4: 4}.get(self)


def parse_form(weights: object) -> WeightForm | None:
    """None stands for the types that the model has."""
    if weights is None:
        return None
    try:
        return WeightForm(weights)
    except ValueError:
        forms = ", ".join(repr(form.value) for form in WeightForm)
        raise InputError(f"weights is {weights!r}, but must be None or one of {forms}.") from None
