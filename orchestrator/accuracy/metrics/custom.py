"""The user's own metric functions."""

import math
from pathlib import Path

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.samples.store import Array
from orchestrator.usercode.function import UserFunction

_FORM = "It is called as function(reference, candidate), with two arrays, and must return one number."


class UserMetric:
    def __init__(self, path: Path, name: str) -> None:
        self._title = f"{path}:{name}"
        self._function = UserFunction(path, name, "metric", _FORM)

    def __call__(self, reference: Array, candidate: Array) -> float:
        value = self._value(reference, candidate)
        if math.isnan(value) and math.isnan(self._value(reference, reference)):
            message = f"{self._title} returned NaN, even for the reference against itself."
            raise InputError(message, f"Fix it. {_FORM}", code="user-code")
        return value

    def _value(self, reference: Array, candidate: Array) -> float:
        result = self._function(reference, candidate)
        value = np.asarray(result[0] if isinstance(result, list) and len(result) == 1 else result, dtype=object)
        if value.size != 1 or not isinstance(number := value.item(), int | float):
            raise InputError(
                f"{self._title} returned {type(result).__name__}, not one number.", _FORM, code="user-code"
            )
        return float(number)
