"""`ulara init`"""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.terminal import note

if TYPE_CHECKING:
    from ulara.schemas.config import Config


@app.command()
@options.with_settings("partitions", "kafka", "prefix")
def init(
    settings: "Config",
    replies: Annotated[
        int | None,
        Option(min=1, max=10_000, help="Also create the reply topic, with so many partitions."),
    ] = None,
) -> None:
    """Create the Kafka topics. One that exists is left as it is, and any difference is reported."""
    from ulara.kafka.topics import ensure_topic, ensure_topics
    from ulara.schemas.replies import replies_topic
    from ulara.schemas.topics import reply_topic

    topics = ensure_topics(settings, settings.partitions, report=note).values()
    for topic in topics:
        outcome = "created" if topic.created else "exists"
        limit = f", largest record: {topic.max_bytes} bytes" if topic.is_limit_known else ""
        layout = f"partitions: {topic.partitions}, replicas: {topic.replicas}"
        print(f"{topic.name}: {outcome}, {layout}{limit}")
    if replies:
        wanted = reply_topic(settings, replies_topic(settings), replies)
        print(f"{wanted.name}: partitions: {(found := ensure_topic(settings, wanted))}")
        if found != replies:
            note(f"{wanted.name} has {found} partitions, and {replies} were asked for")
            raise Exit(1)
    if any(topic.differences for topic in topics):
        raise Exit(1)
