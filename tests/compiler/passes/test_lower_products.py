from rushlight.compiler.graph import build, ops
from rushlight.compiler.passes.lower_products import lower_products
from tests.compiler.passes.before_and_after import after, operators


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
