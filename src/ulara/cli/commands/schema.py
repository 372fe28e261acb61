"""`ulara schema`"""

from ulara.cli import options
from ulara.cli.app import app


@app.command()
def schema(config: options.ConfigFile = None) -> None:
    """Print the JSON Schema of the messages, with the limits that are in force."""
    import json

    from ulara.schemas.config import load_config
    from ulara.schemas.export import json_schema

    print(json.dumps(json_schema(load_config(config)), indent=2))
