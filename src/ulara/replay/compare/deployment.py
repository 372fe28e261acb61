"""The settings and the steps with which a deployment gets the figures of a report's advice."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import SecretStr

from ulara.engine.planner import Planner
from ulara.fusion.batch import Batch
from ulara.replay.compare.baseline import has_fixed_weights, is_assumed
from ulara.replay.compare.report import RRF, Setup
from ulara.replay.compare.trained import is_trained, settings_of
from ulara.replay.compare.wording import listed
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.messages import DEFAULT_STREAM, Ranking
from ulara.schemas.settings import DEFAULT_METHOD, Settings

_CONFIG, _STATE, _FUSED = "advised.toml", "advised.state", "advised.jsonl"
"""These are not the usual names, so the command replaces no file that a server runs on."""


class Conditions(NamedTuple):
    """What the methods had in the comparison, besides the settings and the lists' ids."""

    scores: bool
    feedback: bool
    judge: JudgeSettings | None
    labelled_by_judge: int
    learned_first: bool
    input_arguments: Sequence[str]
    """These make `ulara replay` read the same requests."""
    qrels_arguments: Sequence[str]


def setup(
    advised: Mapping[str, str], settings: Settings, planner: Planner, had: Conditions
) -> Setup:
    """Return one setup for all streams, given the method that is advised for each."""
    run = {stream: DEFAULT_METHOD if is_trained(each) else each for stream, each in advised.items()}
    trained = next(filter(is_trained, advised.values()), None)
    # A trained method's figure owes nothing to the judge or to the log's own feedback.
    learns_live = any(
        not is_trained(each) and planner.method(stream, each).is_learned
        for stream, each in advised.items()
    )
    values, needs, command = _values(run, settings), [], None
    scored = [each for stream, each in run.items() if _reads_scores(stream, each, planner)]
    if scored and had.scores:
        needs.append(
            "Pass each list's scores with its ids. With ids alone, "
            f"{listed(list(dict.fromkeys(scored)))} will give other results."
        )
    if learns_live:
        needs.append("Let it learn: call `fuse` with `learn=True`, as `ulara serve` does unasked.")
    if learns_live and had.feedback:
        needs.append("Keep sending the feedback that the log has, since the figures draw on it.")
    if learns_live and had.judge:
        own, need = _judge(had.judge, had.labelled_by_judge)
        values, needs = values | own, [*needs, need]
    if trained or (learns_live and had.learned_first):
        values |= settings_of(trained) if trained else {}
        arguments = [*had.input_arguments, *(had.qrels_arguments if trained else ())]
        saving = ["--config", _CONFIG, "--output", _FUSED, "--save-state", _STATE]
        command = shlex.join(["ulara", "replay", *arguments, *saving])
        needs.append(
            f"Save the settings as `{_CONFIG}`, and run the command below. It learns from "
            f"{'your judgments' if trained else 'the whole log'}, and writes `{_STATE}`. Start "
            f"from that file, as the Python code does, or with `ulara serve --config {_CONFIG} "
            f"--state {_STATE}`. On Kafka, add `--seed-live` to the command instead."
        )
    return Setup(_toml_file(values), _python(values, command is not None), needs, command)


def _values(methods: Mapping[str, str], settings: Settings) -> dict[str, Any]:
    """The user's own settings, less those of servers, with each stream's method in its place."""
    values = settings.model_dump(include=set(Settings.model_fields), exclude_unset=True)
    streams = values.pop("streams", {})
    if is_assumed(settings):
        values = {"method": RRF} | values
    is_alone = not streams and list(methods) == [DEFAULT_STREAM]
    for stream, method in methods.items():
        own = values if is_alone else streams.setdefault(stream, {})
        own["method"] = method
        if settings.of(stream).fixed_weights and not has_fixed_weights(method):
            own["fixed_weights"] = {}
    return values | ({"streams": streams} if streams else {})


def _reads_scores(stream: str, method: str, planner: Planner) -> bool:
    """A method does not declare this, so it is tried on one list, with scores and without."""
    fuser, batch = planner.plan_for(stream, method).fuser, Batch(Settings())
    with_scores, without = (
        fuser.decoded(batch.one([Ranking("any", ["a", "b", "c"], scores)]), None)
        for scores in ([9.0, 8.5, 1.0], None)
    )
    return with_scores != without


def _judge(settings: JudgeSettings, labelled: int) -> tuple[dict[str, Any], str]:
    """Return the judge's settings and what it needs.

    A report gets passed around, so it has no secret.
    """
    values = settings.model_dump(include=set(JudgeSettings.model_fields), exclude_defaults=True)
    need = (
        f"The figures draw on the judge's labels for {labelled:,} queries. It needs each request's "
        "`query` and its items' texts. A service spreads `judge_budget` over the hour, so it may "
        "take longer to get as many."
    )
    if values.pop("judge_token", None):
        need += " Add your `judge_token`."
    if not isinstance(judge := values.pop("judge"), SecretStr):
        return values, f"{need} Pass your function as `judge`."
    url = urlsplit(judge.get_secret_value())
    public = url._replace(netloc=url.netloc.rpartition("@")[2], query="")
    if public != url:
        need += " Put back the password or the parameters of its URL."
    return {"judge": public.geturl()} | values, need


def _python(values: Mapping[str, Any], has_state: bool) -> str:
    keywords = {**values, **({"state": _STATE} if has_state else {})}
    lines = "".join(f"    {name}={value!r},\n" for name, value in keywords.items())
    return f"from ulara import Aggregator\n\naggregator = Aggregator(\n{lines})"


def _toml_file(values: Mapping[str, Any]) -> str:
    def lines(own: Mapping[str, Any]) -> list[str]:
        plain = {name: each for name, each in own.items() if name != "streams" and each is not None}
        return [f"{name} = {_toml(each)}" for name, each in plain.items()]

    found = lines(values)
    for stream, own in values.get("streams", {}).items():
        found += ["", f"[streams.{_toml(stream)}]", *lines(own)]
    return "\n".join(found)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())}}}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
