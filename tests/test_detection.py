"""`torchvision::nms` and `roi_align`: against torchvision if it is installed, or else the maths."""

import contextlib
import itertools
import math

import pytest
import torch

import rushlight
from tests.compiling import assert_matches, compiled, rand

with contextlib.suppress(ImportError):
    import torchvision  # noqa: F401


def greedy(boxes, scores, threshold):
    def area(low, high):
        return (high - low).clamp(min=0).prod(-1)

    kept = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        box, others = boxes[i], boxes[kept]
        shared = area(box[:2].maximum(others[:, :2]), box[2:].minimum(others[:, 2:]))
        union = area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared
        if not ((shared / union).double() > threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


def tent_weights(size, bins, low, high, samples, aligned):
    """The share of each pixel of one axis in each bin."""
    step = (high - low if aligned else max(high - low, 1)) / bins
    count = samples if samples > 0 else math.ceil(step)
    weights = torch.zeros(bins, size)
    for number, sample in itertools.product(range(bins), range(count)):
        place = low + (number + (sample + 0.5) / count) * step
        if -1 <= place <= size:
            distances = (torch.arange(size) - min(max(place, 0), size - 1)).abs()
            weights[number] += (1 - distances).clamp(min=0) / count
    return weights


def pooled(x, boxes, scale, rows, columns, samples, aligned):
    result = x.new_zeros(len(boxes), x.shape[1], rows, columns)
    for out, (image, *corners) in zip(result, boxes.tolist(), strict=True):
        x1, y1, x2, y2 = (edge * scale - aligned / 2 for edge in corners)
        down = tent_weights(x.shape[2], rows, y1, y2, samples, aligned)
        out.copy_(
            down @ x[int(image)] @ tent_weights(x.shape[3], columns, x1, x2, samples, aligned).T
        )
    return result


@pytest.fixture(scope="module")
def operators():
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        if not hasattr(torch.ops.torchvision, "nms"):
            library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
            library.define(
                "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
                "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor"
            )
            library.impl("nms", greedy, "CPU")
            library.impl("roi_align", pooled, "CPU")

            @torch.library.register_fake("torchvision::nms", lib=library)
            def _(boxes, scores, threshold):
                count = torch.library.get_ctx().new_dynamic_size(min=2)  # as torchvision says
                return boxes.new_empty(count, dtype=torch.int64)

            @torch.library.register_fake("torchvision::roi_align", lib=library)
            def _(x, boxes, scale, rows, columns, samples, aligned):
                return x.new_empty(boxes.shape[0], x.shape[1], rows, columns)

        yield torch.ops.torchvision


def random_boxes(count):
    corners = rand(count, 2) * 8 + 8
    return torch.cat([corners, corners + rand(count, 4)[:, 2:].abs() * 12], 1)


def test_boxes_are_suppressed_best_first(operators):
    def function(boxes, scores):
        good = scores > -1
        kept = operators.nms(boxes[good], scores[good], 0.25)
        return kept, boxes[good][kept]

    model = compiled(function, random_boxes(5), rand(5), shapes={"boxes": "n, 4", "scores": "n"})
    for count in (0, 1, 7, 300):
        assert_matches(model, function, random_boxes(count), rand(count))
    assert_matches(model, function, random_boxes(200).round(), rand(200).round())  # with ties


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, True)])
def test_regions_are_pooled(operators, samples, aligned):
    def function(x, boxes):
        return operators.roi_align(x, boxes, x.shape[3] / 16, 3, 2, samples, aligned)

    def regions(count, batch):
        return torch.cat([torch.arange(count)[:, None] % batch, random_boxes(count)], 1)

    shapes = {"x": "batch, c, h, w", "boxes": "n, 5"}
    model = compiled(function, rand(2, 3, 8, 9), regions(4, 2), shapes=shapes)
    for shape, count in [((1, 1, 1, 1), 5), ((3, 19, 12, 7), 40), ((2, 8, 5, 5), 0)]:
        assert_matches(model, function, rand(*shape), regions(count, shape[0]))
    with pytest.raises(rushlight.RunError, match="out of range"):
        model(rand(1, 2, 4, 4), regions(3, 2))
