"""Host memory that plays a GPU's, and notices addresses that were freed or are too short."""

import ctypes
import os

CAPABILITY = tuple(map(int, os.environ.get("STANDIN_CAPABILITY", "8.9").split(".")))
BUS = int(os.environ.get("STANDIN_BUS", "0"))
"""Names the GPU's lock, so that tests which run at once do not wait for each other."""
active = False
capturing = False
_blocks = {}


def allocate(size):
    assert active
    assert size > 0
    block = ctypes.create_string_buffer(size)
    _blocks[ctypes.addressof(block)] = block
    return ctypes.addressof(block)


def free(address):
    del _blocks[address]


def check(address, size):
    assert len(_blocks[address]) >= size


def copy(destination, source, size, *, upload):
    check(destination if upload else source, size)
    ctypes.memmove(destination, source, size)
