from rushlight.report.wording import format_quantisation_error


def test_the_cost_of_narrowing_names_integers_and_shapes_only_if_they_changed():
    cost = {"form": "int4", "relative_error": 0.0, "changed_integers": 0.0, "changed_shapes": 0}
    assert format_quantisation_error(cost).endswith("by 0.00% (root mean square).")
    changed = format_quantisation_error(cost | {"changed_integers": 0.25, "changed_shapes": 2})
    assert changed.endswith("booleans, 25% differ. 2 results had another shape.")
