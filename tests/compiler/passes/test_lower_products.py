import numpy as np

from rushlight.compiler.graph import build
from rushlight.compiler.graph import operators as ops
from rushlight.compiler.passes.lower_products import lower_products
from tests.compiler.passes.before_and_after import after, operators
from tests.compiler.sketch import sketch


def test_a_product_reads_packed_panels():
    def write(g, n):
        return build.matmul(g.input(n, 5), g.weight(5, 20))

    assert after(lower_products, write, "n") == [
        "%2: float32[2, 5, 16] = pack(%0)",
        "%3: float32[n, 20] = contract(%1, %2, depth_rank=1, columns=20)",
        "return %3",
    ]


def test_images_stay_channels_last_from_one_convolution_to_the_next():
    def write(g, n):
        x = g.input(n, 3, 9, 9)
        for channels in (4, 6, 5):
            op = ops.Conv((1, 1), ((1, 1), (1, 1)), (1, 1))
            x = build.apply("tanh", g.add(op, x, g.weight(channels, x.shape[1], 3, 3)) * 0.1)
        return x

    on_images = [line for line in after(lower_products, write, "n") if "[n, " in line]
    names = [name for name in operators(on_images) if name in ("permute", "contract")]
    assert names == ["permute", "contract", "contract", "contract", "permute"]


def test_an_embedding_that_is_also_the_output_layer_is_stored_once():
    def write(g, n):
        table = g.weight(100, 24)
        return build.matmul(build.gather(table, 0, g.indices(n, below=100)), build.transpose(table))

    graph = sketch(write, "n")
    assert [np.prod(weight.shape) for weight in graph.build()[0].weights] == [112 * 24]
    graph.check((0,), (50,))
