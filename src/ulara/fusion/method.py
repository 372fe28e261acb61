"""What a fusion method is, and how one is found by name."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeVar

import numpy as np

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats
from ulara.schemas.errors import SettingsError

Weighting = Literal["equal", "fixed", "robust", "additive", "exponentiated"]
_CHOICES: dict[str, Weighting] = {"equal": "equal", "fixed": "fixed", "learned": "robust"}


@dataclass(frozen=True)
class Combine:
    """How an item's weighted worths become its score."""

    by_hits: Callable[[Floats], Floats] = np.ones_like
    """A factor, as a function of how many rankers returned the item."""
    take_max: bool = False
    averaged: bool = False
    """Divide by the total weight of the rankers that answered."""

    def factors(self, most_hits: int) -> Floats:
        """`by_hits` as a table. An item that only weightless rankers returned counts as one hit."""
        return _factors(self.by_hits, most_hits)


@lru_cache(64)
def _factors(by_hits: Callable[[Floats], Floats], most_hits: int) -> Floats:
    return np.array(by_hits(np.arange(most_hits + 1.0).clip(1)), np.float64)


SUM = Combine()
MEAN = Combine(averaged=True)
MAX = Combine(take_max=True)
MNZ = Combine(by_hits=lambda hits: hits)
ANZ = Combine(by_hits=lambda hits: 1 / hits)


@dataclass(frozen=True)
class Method:
    """A worth for each place in each list, and a way to combine an item's worths."""

    worth: Callable[[Requests], Floats | None]
    """By entry. A compiled one fills `buffers.worth` itself, and returns None."""
    combine: Combine = SUM
    gap: Callable[[Requests], Floats] | None = None
    """By list, the worth of an item that it left out; 0 otherwise. Not for `MAX`."""
    weighting: Weighting = "equal"
    name: str = ""

    @property
    def is_learned(self) -> bool:
        """Whether its weights change as requests come."""
        return self.weighting not in ("equal", "fixed")


_Factory = TypeVar("_Factory", bound=Callable[..., Method])
REGISTRY: dict[str, Callable[..., Method]] = {}


def register(name: str) -> Callable[[_Factory], _Factory]:
    """Name a function that builds a method. Its parameters, all with defaults, are the options."""

    def add(factory: _Factory) -> _Factory:
        if not re.fullmatch(r"[a-z0-9_.-]+", name):
            raise SettingsError(f"write the method's name {name!r} in a-z, 0-9, '_', '.' and '-'")
        if name in REGISTRY:
            raise SettingsError(f"there is already a method named {name!r}")
        REGISTRY[name] = factory
        return factory

    return add


def build(spec: str, *, has_fixed_weights: bool = False) -> Method:
    """The method for a text such as `rrf` or `combsum:norm=z-score,weights=learned`."""
    name, _, written = spec.replace(" ", "").lower().partition(":")
    if name not in REGISTRY:
        raise SettingsError(f"unknown method {name!r}; choose from {', '.join(sorted(REGISTRY))}")
    options = dict(option.partition("=")[::2] for option in written.split(",") if option)
    choice = options.pop("weights", "fixed" if has_fixed_weights else None)
    parameters = inspect.signature(REGISTRY[name]).parameters
    if unknown := options.keys() - parameters.keys():
        known = ", ".join([*parameters, "weights"])
        raise SettingsError(f"method {name} has no option {min(unknown)!r}, only {known}")
    try:
        values = {key: _parsed(text, parameters[key].default) for key, text in options.items()}
        method = REGISTRY[name](**values)
        weighting = _weighting(method, choice, has_fixed_weights)
    except ValueError as error:
        raise SettingsError(f"method {spec}: {error}") from None
    return replace(method, name=f"{name}:{written}" if written else name, weighting=weighting)


def _parsed(text: str, default: object) -> object:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text not in ("true", "false"):
            raise ValueError(f"{text!r} is neither true nor false")
        return text == "true"
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return (
        int(number)
        if isinstance(default, int) and number.is_integer() and abs(number) < 2**31
        else number
    )


def _weighting(method: Method, choice: str | None, has_fixed_weights: bool) -> Weighting:
    if choice is None:
        return method.weighting
    if choice not in _CHOICES:
        raise ValueError(f"weights must be one of {', '.join(_CHOICES)}")
    if method.weighting != "equal":
        if choice != "learned":
            raise ValueError(f"it learns its weights; for {choice} ones choose a method like rrf")
        return method.weighting
    if choice == "fixed" and not has_fixed_weights:
        raise ValueError("fixed_weights is not set")
    if choice != "fixed" and has_fixed_weights:
        raise ValueError("fixed_weights is set, and would be ignored")
    return _CHOICES[choice]
