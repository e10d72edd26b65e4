"""Puts the stand-in for the driver's library where ctypes would load the real one."""

import ctypes

_load = ctypes.CDLL


class CDLL(_load):
    def __new__(cls, name, *arguments, **options):
        if name != "libcuda.so.1":
            return super().__new__(cls)
        import standin_driver

        return standin_driver


ctypes.CDLL = CDLL
