"""Options that several commands share. None means that a variable or the file may decide."""

from pathlib import Path
from typing import Annotated

from typer import Option

ConfigFile = Annotated[
    Path | None, Option("--config", envvar="ULARA_CONFIG", help="A TOML file of settings.")
]
Kafka = Annotated[str | None, Option(help="Bootstrap servers, as host:port. Or set ULARA_KAFKA.")]
Redis = Annotated[str | None, Option(help="A Redis URL. Or set ULARA_REDIS.")]
Prefix = Annotated[str | None, Option(help="Begins the name of every topic, group and key.")]
Method = Annotated[
    str | None, Option(help="A fusion method, such as rrf:k=20.", show_default="ulara-robust")
]
Top = Annotated[int | None, Option(help="Items in each fused ranking.", show_default="all")]
Explain = Annotated[
    bool | None, Option("--explain", help="Add each ranker's rank and contribution.")
]
Identity = Annotated[str | None, Option(help="`url` merges the spellings of one web address.")]
Theta = Annotated[int | None, Option(help="The paper's θ: rankers that must return an item.")]
LearningRate = Annotated[
    float | None, Option("--learning-rate", "--lambda", help="The paper's λ, times κ².")
]
Kappa = Annotated[float | None, Option(help="The paper's κ: the depth past which lists are cut.")]
