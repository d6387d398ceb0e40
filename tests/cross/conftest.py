import functools
import sys

import pytest

from tests.cross.emulation import PROCESSORS, Machine, architecture_of, build_runner


@pytest.fixture(scope="session")
def emulate(tmp_path_factory):
    """Gives a machine of a target's architecture: by default, one that just runs the target."""
    if sys.platform != "linux":
        pytest.skip("qemu-user needs Linux")

    @functools.cache
    def runner(architecture):
        return build_runner(architecture, tmp_path_factory.mktemp(architecture))

    def machine(target, processor=None):
        architecture = architecture_of(target)
        return Machine(architecture, processor or PROCESSORS[target], runner(architecture))

    return machine
