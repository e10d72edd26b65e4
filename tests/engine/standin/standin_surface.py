"""Confines the stand-in to one version's real names, and records what is asked of it.

`surface.json` maps class -> the versions that have them -> member names, as `dir()` listed them on NVIDIA's own
bindings: 8.6.1, 10.3.0, 10.8.0, 10.16.1, 11.4.0, and TensorRT-RTX 1.4.0 and 1.7.1. 8.5 is 8.6 without the names
that the bindings of 8.5.2.2 lack.
"""

import enum
import json
import os
import time
from pathlib import Path

VERSION = os.environ["STANDIN_VERSION"]
RTX = VERSION.startswith("rtx")
_LISTED = {"8.6" if VERSION == "8.5" else VERSION, "all"}
_AFTER_8_5 = """metadata builder_optimization_level hardware_compatibility_level HardwareCompatibilityLevel load_library
    CAST NORMALIZATION OnnxParserFlag VERSION_COMPATIBLE engine_host_code_allowed max_aux_streams num_aux_streams
    EXCLUDE_LEAN_RUNTIME FP8 plugins_to_serialize set_aux_streams REVERSE_SEQUENCE TACTIC_DRAM
    get_used_vc_plugin_libraries load_runtime"""
_LACKING = set(_AFTER_8_5.split() if VERSION == "8.5" else ())
SURFACE = {
    owner: {name for versions, names in groups.items() if _LISTED & set(versions.split()) for name in names.split()}
    - _LACKING
    for owner, groups in json.loads(Path(__file__).with_name("surface.json").read_text()).items()
}


def record(what, *values):
    if path := os.environ.get("STANDIN_RECORD"):
        line = {"what": what, "values": [getattr(v, "name", v) for v in values], "pid": os.getpid(), "at": time.time()}
        with Path(path).open("a") as file:
            file.write(json.dumps(line) + "\n")


def fault(point):
    """STANDIN_FAULT is `point:action`. True asks the caller to fail as TensorRT would."""
    where, _, action = os.environ.get("STANDIN_FAULT", "").partition(":")
    if where != point:
        return False
    if action == "slow":
        record(f"{point} starts")
        time.sleep(1)
        record(f"{point} ends")
        return False
    if action.startswith("abort "):
        os.write(2, action.partition(" ")[2].encode() + b"\n")
        os.abort()
    if action.startswith("signal "):
        os.kill(os.getpid(), int(action.split()[1]))
    return action


def real_enum(owner):
    names = sorted(SURFACE[owner] - {"name", "value"})
    return enum.IntEnum(owner.rpartition(".")[2], names, start=0) if names else None


class Real:
    """Refuses, as the bindings would, every public name that this version's class of the same name lacks."""

    def __init__(self, **members):
        self.__dict__.update(members)

    def __getattribute__(self, name):
        if not name.startswith("_") and name not in SURFACE[type(self).__name__]:
            raise AttributeError(f"{type(self).__name__}.{name} is not in {VERSION}")
        return super().__getattribute__(name)

    def __setattr__(self, name, value):
        if not name.startswith("_"):
            if name not in SURFACE[type(self).__name__]:
                raise AttributeError(f"{type(self).__name__}.{name} is not in {VERSION}")
            record(name, value if isinstance(value, int) else True)
        super().__setattr__(name, value)
