"""The API page and the OpenAPI document say what is true."""

import html
import json
import re
import shlex

import jsonschema
import pytest

from tests.web.traffic import REQUEST, TOKEN
from ulara.web.examples import ANSWERS, BODIES

_PLAIN = {"string": "x", "integer": 1, "number": 1, "boolean": False}


@pytest.fixture
def document(client):
    return client.get("/openapi.json").json()


def smallest(schema, schemas):
    """The values with only the required fields: one for each kind of body."""
    if "$ref" in schema:
        return smallest(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if "examples" in schema:
        return schema["examples"]
    if "anyOf" in schema:
        return [value for each in schema["anyOf"] for value in smallest(each, schemas)]
    if schema.get("type") == "array":
        return [smallest(schema["items"], schemas)[:1] * schema.get("minItems", 0)]
    if "properties" in schema:
        own = schema["properties"]
        return [{name: smallest(own[name], schemas)[0] for name in schema.get("required", ())}]
    if schema.get("type") == "object":
        return [{"x": smallest(schema.get("additionalProperties", {}), schemas)[0]}]
    return [_PLAIN.get(schema.get("type"), "x")]


def is_part_of(shown, real):
    """Whether a shortened answer is true to the real one, but for its numbers."""
    if isinstance(shown, dict):
        return all(name in real and is_part_of(each, real[name]) for name, each in shown.items())
    if isinstance(shown, list):
        return len(shown) == len(real) and all(map(is_part_of, shown, real))
    return type(real) is type(shown) if type(shown) in (int, float) else shown == real


def test_every_example_works_twice_gives_its_answer_and_leaves_no_mark(client, document):
    client.aggregator.learn({"bm25": ["a"]}, stream="shop")
    text = client.get("/docs").text
    commands = re.findall(r"<pre>(.*?)</pre>", text, re.DOTALL)
    assert html.escape(json.dumps(ANSWERS["/v1/fuse"])) in text.replace("&#34;", "&quot;")
    called, signed_in = set(), client.headers.copy()
    client.headers.clear()
    for command in commands * 2:
        text = html.unescape(command).replace("\\\n", "").replace("$ULARA_TOKEN", TOKEN)
        _, url, *words = shlex.split(text)
        options = list(zip(words[::2], words[1::2], strict=True))
        headers = dict(value.split(": ") for option, value in options if option == "-H")
        body = dict(options).get("-d")
        answer = client.request("POST" if body else "GET", url, headers=headers, content=body)
        assert answer.status_code == 200, (command, answer.text)
        if answer.url.path not in called:
            shown = ANSWERS[answer.url.path]
            is_true = (
                shown in answer.text if type(shown) is str else is_part_of(shown, answer.json())
            )
            assert is_true, (command, answer.text)
        called.add(answer.url.path)
        [call] = document["paths"][answer.url.path].values()
        if described := call["responses"]["200"]["content"].get("application/json"):
            jsonschema.validate(answer.json(), document | described["schema"])
        for example in BODIES.get(answer.url.path, ()):
            taken = call["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.validate(example, document | taken)
    assert called == document["paths"].keys()
    assert not client.aggregator.control("api-example").overrides
    assert 'data-stream="shop"' in client.get("/", headers=signed_in).text


def test_reading_an_unknown_stream_gives_the_404_that_the_page_promises(client, document):
    for path, methods in document["paths"].items():
        if any(each["name"] == "stream" for each in methods.get("get", {}).get("parameters", ())):
            assert client.get(path, params={"stream": "typo"}).status_code == 404, path


def test_bodies_of_only_the_required_fields_are_accepted(client, document):
    client.post("/v1/fuse", json=REQUEST)
    for path, methods in document["paths"].items():
        # `forget` needs one of two fields, so neither of them is required.
        if (taken := methods.get("post", {}).get("requestBody")) and path != "/v1/forget":
            schema = taken["content"]["application/json"]["schema"]
            for body in smallest(schema, document["components"]["schemas"]):
                answer = client.post(path, json=body)
                assert answer.status_code == 200, (path, body, answer.text)


def test_the_document_lists_every_field_of_health(client, document):
    client.aggregator.probe({"bm25": str.split}, ["green tea"])
    for number in range(150):
        given = {"bm25": None if 50 < number < 80 else ["a"], "dense": ["a"]}
        client.aggregator.learn(given, versions={"bm25": "v1"})
    health, schemas = client.get("/v1/health").json(), document["components"]["schemas"]
    own = health["rankers"]["bm25"]
    for name, given in {
        "Health": health,
        "ProbeResults": health["probes"],
        "RankerHealth": own,
        "ScopeHealth": own["versions"]["v1"],
        "PastIncident": own["past_incidents"][0],
    }.items():
        assert given.keys() == schemas[name]["properties"].keys()


def test_every_field_and_parameter_has_a_meaning(document):
    schemas, paths = document["components"]["schemas"], document["paths"]
    fields = {
        f"{n}.{f}": own for n in schemas for f, own in schemas[n].get("properties", {}).items()
    }
    calls = [call for methods in paths.values() for call in methods.values()]
    fields |= {each["name"]: each for call in calls for each in call.get("parameters", ())}
    assert [name for name, own in fields.items() if not own.get("description")] == []
