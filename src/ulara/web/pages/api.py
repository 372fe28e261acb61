"""The API page, which is made from the OpenAPI document."""

import json
import shlex
from typing import Any
from urllib.parse import urlencode

from ulara.web.examples import ANSWERS, EXAMPLE_STREAM, STREAM
from ulara.web.guard import OPEN_TO_ALL
from ulara.web.meanings import STATUSES


def api(document: dict[str, Any], origin: str, has_token: bool) -> dict[str, Any]:
    """Return the template's values. Each call comes with commands that work on this server."""
    calls = []
    for path, methods in document["paths"].items():
        for method, call in methods.items():
            is_for_operators = {} not in call.get("security", [{}])
            needs_token = is_for_operators or (has_token and path not in OPEN_TO_ALL)
            own = {"path": path, "method": method, "is_for_operators": is_for_operators}
            commands, answer = _commands(call, origin + path, needs_token), ANSWERS.get(path)
            shown = answer if isinstance(answer, str | None) else json.dumps(answer)
            calls.append(call | own | {"commands": commands, "answer": shown})
    return {
        "document": document,
        "calls": calls,
        "statuses": STATUSES,
        "example_stream": EXAMPLE_STREAM,
    }


def _commands(call: dict[str, Any], url: str, needs_token: bool) -> list[str]:
    if any(each["name"] == "stream" for each in call.get("parameters", ())):
        url += f"?{urlencode(STREAM)}"
    command = f"curl {shlex.quote(url)}" + ' -H "Authorization: Bearer $ULARA_TOKEN"' * needs_token
    content = call.get("requestBody", {}).get("content", {}).get("application/json", {})
    bodies = [shlex.quote(json.dumps(one["value"])) for one in content.get("examples", {}).values()]
    posts = [f"{command} -H 'Content-Type: application/json' \\\n  -d {body}" for body in bodies]
    return posts or [command]
