"""Arrays that lie against a page which may not be touched, so that a stray access is a crash."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def protect(memory, start, size, protection):
    assert _libc.mprotect(memory.ctypes.data + start, size, protection) == 0, ctypes.get_errno()


def guarded(array, side="end"):
    """A copy that has such a page just after its "end", or just before its "start"."""
    array, page = np.asarray(array), mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        protect(memory, start, page, 0)
    offset = page + (room - array.nbytes if side == "end" else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy
