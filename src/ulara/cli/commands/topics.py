"""`ulara init`"""

from typing import Annotated

from typer import Exit, Option

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.terminal import note


@app.command()
def init(
    partitions: Annotated[
        int | None,
        Option(min=1, max=10_000, help="Of the requests and fused topics.", show_default="4"),
    ] = None,
    kafka: options.Kafka = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Create the Kafka topics. One that exists is left as it is, and any difference is reported."""
    from ulara.schemas.config import load_config
    from ulara.worker.topics import ensure_topics

    settings = load_config(config, kafka=kafka, prefix=prefix)
    topics = ensure_topics(settings, partitions, report=note).values()
    for topic in topics:
        outcome = "created" if topic.created else "exists"
        print(f"{topic.name}: {outcome}, partitions: {topic.partitions}")
    if any(topic.differences for topic in topics):
        raise Exit(1)
