"""Which methods a comparison runs on a stream, and which of them the user runs today."""

from collections.abc import Sequence

from ulara.fusion.method import normalised_spec
from ulara.replay.compare.report import RRF
from ulara.replay.compare.trained import FOLDS, TRAINED_METHODS, is_trained, settings_of
from ulara.schemas.errors import SettingsError
from ulara.schemas.settings import DEFAULT_METHOD, Settings, StreamSettings

USUAL_METHODS = (DEFAULT_METHOD, RRF, "combsum", "combmnz", "borda", "ulara-add", "ulara-exp")
_FIXED = "weights=fixed"


def has_fixed_weights(method: str) -> bool:
    """Whether a method, as a report names it, uses the setting `fixed_weights`."""
    return _FIXED in method


def is_assumed(own: StreamSettings) -> bool:
    """Whether the settings name no method, so that the user is taken to run RRF."""
    return "method" not in own.model_fields_set


def baseline_of(own: StreamSettings) -> str:
    """Return the method that a stream's settings name, or else RRF, with any fixed weights."""
    method = RRF if is_assumed(own) else normalised_spec(own.method)
    if not own.fixed_weights or "weights=" in method:
        return method
    return f"{method}{',' if ':' in method else ':'}{_FIXED}"


def described(own: StreamSettings, *, has_judge: bool) -> str:
    """Sentences that say what a stream's baseline is, and how to name another."""
    name = baseline_of(own)
    parts = ["RRF with k = 60" if name == RRF else name]
    if own.fixed_weights:
        weights = ", ".join(f"{ranker}={each:g}" for ranker, each in own.fixed_weights.items())
        parts.append(f"with the weights {weights}")
    if has_judge:
        parts.append("with the judge")
    advice = "If you run something else, name it with --baseline, --fixed-weight or --config."
    return f"The baseline is {', '.join(parts)}.{f' {advice}' if is_assumed(own) else ''}"


def asked_for(methods: Sequence[str], judged_topics: int) -> list[str]:
    """Return the methods that the user named, or else the usual ones."""
    usual = [*USUAL_METHODS, *(TRAINED_METHODS if judged_topics >= FOLDS else ())]
    specs = list(map(normalised_spec, methods or usual))
    for spec in filter(is_trained, specs):
        settings_of(spec)
        if judged_topics < 2:
            raise SettingsError(f"method {spec} needs --qrels with at least two topics")
    return specs


def methods_for(own: StreamSettings, asked: Sequence[str]) -> list[str]:
    """Return those of the methods that a stream can run, with its baseline and plain RRF."""
    usable = [method for method in asked if own.fixed_weights or not has_fixed_weights(method)]
    return list(dict.fromkeys([*usable, baseline_of(own), RRF]))


def neutral(settings: Settings) -> Settings:
    """Settings under which fixed weights reach only the methods that ask for them."""

    def method(own: StreamSettings) -> dict[str, str]:
        return {"method": f"{RRF}:{_FIXED}" if own.fixed_weights else RRF}

    streams = {
        name: own.model_copy(update=method(settings.of(name)))
        for name, own in settings.streams.items()
    }
    return settings.model_copy(update={**method(settings), "streams": streams})
