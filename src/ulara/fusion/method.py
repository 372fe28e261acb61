"""What a fusion method is, and how one is found by name."""

import inspect
import math
import re
import reprlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.pool import Numbers, Pool
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Floats, Matrix
from ulara.schemas.errors import SettingsError

EQUAL, FIXED = "equal", "fixed"
"""The two weightings that learn nothing. Any other is the name of a weight learner."""
DEFAULT_LEARNER = "robust"
_CHOICES = {"equal": EQUAL, "fixed": FIXED, "learned": DEFAULT_LEARNER}

Adjust = Callable[[Requests, Floats], None]
"""Changes the weights of these requests' lists in place. It leaves a `MUTED` one as it is."""


def checked(values: Any, shape: tuple[int, ...], method: str, function: str, each: str) -> Floats:
    """Return what a method's function gave as an array, which a kernel can then read safely."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.asarray(None)
    is_numbers = array.dtype.kind in "fiub"
    if not is_numbers or array.shape != shape:
        found = f"shape {array.shape}" if array.ndim else "one number"
        raise SettingsError(
            f"method {method}: `{function}` must return a number for each {each}, in shape "
            f"{shape}, but gave {found if is_numbers else reprlib.repr(values)}"
        )
    if not np.isfinite(array).all():
        raise SettingsError(f"method {method}: `{function}` gave a number that is not finite")
    return array


@dataclass(frozen=True)
class Combine:
    """How an item's weighted worths become its score. They are added, unless `take_max` is set.

    Args:
        by_hits: Takes an array of counts of rankers, and returns for each the factor by which to
            multiply the score of an item that so many rankers returned.
        take_max: Take the largest weighted worth, not their sum.
        averaged: Divide by the total weight of the rankers that answered.
    """

    by_hits: Callable[[Floats], Floats] = np.ones_like
    take_max: bool = False
    averaged: bool = False

    def factors(self, most_hits: int, method: str) -> Floats:
        """Tabulate `by_hits`. An item that only weightless rankers returned counts as one hit."""
        return _factors(self.by_hits, most_hits, method)


@lru_cache(64)
def _factors(by_hits: Callable[[Floats], Floats], most_hits: int, method: str) -> Floats:
    hits = np.arange(most_hits + 1.0).clip(1)
    return np.array(checked(by_hits(hits), hits.shape, method, "by_hits", "count"), np.float64)


SUM = Combine()
MEAN = Combine(averaged=True)
MAX = Combine(take_max=True)
MNZ = Combine(by_hits=lambda hits: hits)
ANZ = Combine(by_hits=lambda hits: 1 / hits)


@dataclass(frozen=True)
class Method:
    """A way to fuse lists. It gives either a `worth` to each entry, or a `score` to each item.

    Muted rankers look to every function here like rankers that failed.

    Args:
        worth: Takes `Requests`, and returns a number for each place in each list.
        combine: How an item's weighted worths become its score.
        gap: Takes `Requests`, and returns for each list the worth of an item that it left out.
            Without it that is 0. It does not go with `MAX`.
        weighting: `EQUAL`, which lets the user choose the weights, or a weight learner's name.
        name: The name with its options, which `build` fills in.
        score: Takes one request's `Pool`, with its weights, and returns a number for each item.
        explain: Takes the `Pool` and some items' numbers, and returns each ranker's part of each
            one's score, a row for an item. Without it, the rankers that returned an item share its
            score by their weights.
        in_place: `worth` is a kernel, which fills `buffers.worth` and the lists' gaps itself.
        adjuster: Takes `Requests`, the `Weights` and the fuser's confidence, and returns what
            adjusts the weights list by list, or None. Its result is kept for later requests with
            the same rankers, so it should look only at their names.
        unmatched: Multiplies the weight of a list whose scores are all 0, in a method with a
            `worth`.
        cautious_worth: Stands in for `worth` while rankers disagree, and nothing shows which is
            wrong.

    >>> from ulara import Aggregator
    >>> @register("votes")
    ... def votes() -> Method:
    ...     return Method(score=lambda pool: np.bincount(pool.items, pool.weights[pool.voters]))
    >>> Aggregator(method="votes").fuse({"bm25": ["a", "b"], "dense": ["b"]}).scores
    [2.0, 1.0]
    >>> del REGISTRY["votes"]
    """

    worth: Callable[[Requests], Floats | None] | None = None
    combine: Combine = SUM
    gap: Callable[[Requests], Floats | float] | None = None
    weighting: str = EQUAL
    name: str = ""
    _: KW_ONLY
    score: Callable[[Pool], Floats] | None = None
    explain: Callable[[Pool, Numbers], Matrix] | None = None
    in_place: bool = False
    adjuster: Callable[[Requests, Weights, float], Adjust | None] | None = None
    unmatched: float = 1.0
    cautious_worth: Callable[[Requests], Floats | None] | None = None

    def __post_init__(self) -> None:
        if callable(self.worth) == callable(self.score):
            raise SettingsError("a Method needs one function, either `worth` or `score`")
        if not isinstance(self.combine, Combine):
            raise SettingsError("`combine` must be a Combine, such as SUM or MNZ")
        if self.score and self.cautious_worth:
            raise SettingsError("`cautious_worth` stands in for `worth`, so it takes no `score`")
        if self.score and (self.gap or self.combine != SUM):
            raise SettingsError("`score` gives the final scores, so it takes no `combine` or `gap`")

    @property
    def is_learned(self) -> bool:
        """Whether its weights change as requests come."""
        return self.weighting not in (EQUAL, FIXED)


_Factory = TypeVar("_Factory", bound=Callable[..., Method])
REGISTRY: dict[str, Callable[..., Method]] = {}


def register(name: str) -> Callable[[_Factory], _Factory]:
    """Return a decorator that makes a function's `Method` available under `name`.

    The function's parameters, which all need defaults, become the method's options.
    """

    def add(factory: _Factory) -> _Factory:
        if not re.fullmatch(r"[a-z0-9_.-]+", name):
            raise SettingsError(f"write the method's name {name!r} in a-z, 0-9, '_', '.' and '-'")
        if name in REGISTRY:
            raise SettingsError(f"there is already a method named {name!r}")
        REGISTRY[name] = factory
        return factory

    return add


def normalised_spec(spec: str) -> str:
    """Return a method's text without the spaces and capitals, which mean nothing in it."""
    return spec.replace(" ", "").lower()


def build(spec: str, *, has_fixed_weights: bool = False) -> Method:
    """Return the method for a text such as `rrf` or `combsum:norm=z-score,weights=learned`."""
    name, _, written = normalised_spec(spec).partition(":")
    if name not in REGISTRY:
        raise SettingsError(f"unknown method {name!r}; choose from {', '.join(sorted(REGISTRY))}")
    options = _options(written)
    choice = options.pop("weights", "fixed" if has_fixed_weights else None)
    parameters = inspect.signature(REGISTRY[name]).parameters
    if unknown := options.keys() - parameters.keys():
        known = ", ".join([*parameters, "weights"])
        raise SettingsError(f"method {name} has no option {min(unknown)!r}, only {known}")
    try:
        values = {key: _parsed(text, parameters[key].default) for key, text in options.items()}
        if not isinstance(method := REGISTRY[name](**values), Method):
            raise ValueError(f"its function must return a Method, but gave {reprlib.repr(method)}")
        weighting = _weighting(method, choice, has_fixed_weights)
    except ValueError as error:
        raise SettingsError(f"method {spec}: {error}") from None
    method.combine.factors(2, name)  # A bad `by_hits` is refused now, not at the first request.
    return replace(method, name=f"{name}:{written}" if written else name, weighting=weighting)


def are_same(one: Method, other: Method) -> bool:
    """Whether two built methods differ only in spelling, as `rrf` and `rrf:k=60` do."""

    def spelt_out(method: Method) -> object:
        name, _, written = method.name.partition(":")
        given, parameters = _options(written), inspect.signature(REGISTRY[name]).parameters
        values = [
            _parsed(given[key], own.default) if key in given else own.default
            for key, own in parameters.items()
        ]
        return name, values, method.weighting

    return spelt_out(one) == spelt_out(other)


def _options(written: str) -> dict[str, str]:
    return dict(option.partition("=")[::2] for option in written.split(",") if option)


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


def _weighting(method: Method, choice: str | None, has_fixed_weights: bool) -> str:
    if choice is None:
        return method.weighting
    if choice not in _CHOICES:
        raise ValueError(f"weights must be one of {', '.join(_CHOICES)}")
    if method.weighting != EQUAL:
        if choice != "learned":
            raise ValueError(f"it learns its weights; for {choice} ones choose a method like rrf")
        return method.weighting
    if choice == "fixed" and not has_fixed_weights:
        raise ValueError("fixed_weights is not set")
    if choice != "fixed" and has_fixed_weights:
        raise ValueError("fixed_weights is set, and would be ignored")
    return _CHOICES[choice]
