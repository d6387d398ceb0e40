"""Takes kernels from the cache, and has those that it lacks built."""

from collections.abc import Callable, Collection, Sequence

from rushlight.compiler.cache.keys import kernel_key
from rushlight.compiler.cache.store import Level, Store
from rushlight.compiler.codegen.objects import Built, decode_built, encode_built
from rushlight.compiler.codegen.targets import Target
from rushlight.compiler.codegen.workers import build_all
from rushlight.compiler.kernels.kernel import Kernel


def provide_kernels(
    kernels: Collection[Kernel],
    targets: Sequence[Target],
    store: Store | None,
    advance: Callable[[int, int], None],
) -> tuple[dict[bytes, list[Built]], int]:
    """By digest, each kernel for each target; and how many kernels were built for any."""
    found: dict[tuple[Kernel, Target], Built] = {}
    missing = []
    for job in ((kernel, target) for kernel in kernels for target in targets):
        if entry := store and store.get(Level.KERNELS, kernel_key(*job)):
            found[job] = decode_built(entry)
        else:
            missing.append(job)
    for done, (job, built) in enumerate(build_all(missing), 1):
        found[job] = built
        if store:
            store.put(Level.KERNELS, kernel_key(*job), encode_built(built))
        advance(done, len(missing))
    provided = {kernel.digest: [found[kernel, target] for target in targets] for kernel in kernels}
    return provided, len({kernel for kernel, _ in missing})
