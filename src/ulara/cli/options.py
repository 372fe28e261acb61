"""Options that are also settings. One that is not given leaves it to a variable or the file."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ulara.schemas.errors import SettingsError

_Setting = partial(Option, rich_help_panel="Settings")

ConfigFile = Annotated[
    Path | None, _Setting("--config", envvar="ULARA_CONFIG", help="A TOML file of settings.")
]
Redis = Annotated[str | None, _Setting(help="A Redis URL. Or set ULARA_REDIS.")]
Prefix = Annotated[str | None, _Setting(help="The start of every topic's, group's and key's name.")]
Method = Annotated[
    str | None,
    _Setting("--method", "-m", help="A method, such as rrf:k=20.", show_default="ulara-robust"),
]
LearningRate = Annotated[
    float | None,
    _Setting("--learning-rate", "--lambda", help="How fast ulara-exp learns: λ times κ²."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, not tables.")]

_BY_SETTING = {
    "method": Method,
    "top": Annotated[int | None, _Setting(help="How many items to return.", show_default="all")],
    "explain": Annotated[
        bool | None, _Setting("--explain", help="Add each ranker's rank and contribution.")
    ],
    "identity": Annotated[
        str | None, _Setting(help="`url` merges the spellings of one web address.")
    ],
    "fixed_weights": Annotated[
        list[str] | None,
        _Setting(
            "--fixed-weight",
            metavar="RANKER=W",
            help="A ranker's weight, for methods that take one; may be repeated.",
        ),
    ],
    "theta": Annotated[
        int | None,
        _Setting(help="The paper's θ: how many rankers must return an item for it to count."),
    ],
    "learning_rate": LearningRate,
    "kappa": Annotated[
        float | None, _Setting(help="The paper's κ: the depth past which lists are cut.")
    ],
    "join_deadline_ms": Annotated[
        float | None, _Setting(help="How long a split request waits for its lists.")
    ],
    "exactly_once": Annotated[
        bool | None, _Setting("--exactly-once", help="Write fused messages in Kafka transactions.")
    ],
    "judge": Annotated[
        str | None, _Setting(metavar="URL", help="A rerank service that scores sampled requests.")
    ],
    "judge_model": Annotated[str | None, _Setting(help="The model to ask that service for.")],
    "judge_budget": Annotated[
        int | None, _Setting(help="How many queries to judge in an hour.", show_default="60")
    ],
    "kafka": Annotated[
        str | None, _Setting(help="Bootstrap servers, as host:port. Or set ULARA_KAFKA.")
    ],
    "partitions": Annotated[
        int | None,
        _Setting(
            help="The partitions of the requests topic and of the fused topic.", show_default="4"
        ),
    ],
    "redis": Redis,
    "prefix": Prefix,
}
FUSING = ("top", "identity", "fixed_weights", "theta", "learning_rate", "kappa", "join_deadline_ms")
JUDGE = ("judge", "judge_model", "judge_budget")
SERVERS = ("kafka", "redis", "prefix")

_Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[_Command], _Command]:
    """Give a command an option for each of these settings, and `--config`.

    The command's first parameter receives the loaded settings. If it has a parameter `config`,
    that receives the file's path.
    """

    def decorate(command: _Command) -> _Command:
        _, *own = inspect.signature(command).parameters.values()
        wants_path = any(each.name == "config" for each in own)
        added = {name: _BY_SETTING[name] for name in names} | {"config": ConfigFile}
        parameters = [each for each in own if each.name != "config"] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in added.items()
        ]

        @wraps(command)
        def run(**values: Any) -> None:
            from ulara.schemas.config import load_config
            from ulara.schemas.modes import check_needs

            given = {name: values.pop(name) for name in names}
            given["fixed_weights"] = _weights(given.get("fixed_weights"))
            file = values["config"] if wants_path else values.pop("config")
            settings = load_config(file, **given)
            check_needs(named := [name for name in given if given[name] is not None], settings)
            for own in ("state", "server"):
                if values.get(own) and (idle := [name for name in named if name in SERVERS[:2]]):
                    raise SettingsError(f"--{idle[0]} has no effect with --{own}")
            command(settings, **values)

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _weights(pairs: list[str] | None) -> dict[str, float] | None:
    weights = {}
    for pair in pairs or ():
        ranker, _, weight = pair.rpartition("=")
        try:
            weights[ranker] = float(weight if ranker else "")
        except ValueError:
            raise SettingsError(f"--fixed-weight {pair}: write it as RANKER=NUMBER") from None
    return weights or None
