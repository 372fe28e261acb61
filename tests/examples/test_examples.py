import json
import re
from pathlib import Path

import jsonschema
import pytest

from tests.producer.broker import deployment, keys, python, records
from ulara.kafka.records import content_type
from ulara.schemas.codec import unpacked
from ulara.schemas.decoder import JSON_CONTENT_TYPE, Decoder
from ulara.schemas.export import json_schema
from ulara.schemas.limits import Limits

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_metasearch_learns_weights_and_finds_the_function():
    done = python(ROOT / "examples/metasearch.py", 'recursively delete a "directory tree')
    assert done.returncode == 0, done.stderr
    weights = {name: float(w) for w, name in re.findall(r"(\d\.\d\d)  (\S+)", done.stdout)}
    assert weights.keys() == {"bm25", "trigram", "tf-idf", "title"}
    assert sum(weights.values()) == pytest.approx(1, abs=0.02)
    assert len(set(weights.values())) > 1
    assert "shutil.rmtree" in done.stdout


def test_both_recipes_publish_the_same_request_to_the_same_partition(services, prefix):
    config = deployment(services.kafka, prefix, 7)
    for recipe in ("publish_msgpack.py", "publish_json.py"):
        done = python(ROOT / "examples" / recipe, config=config)
        assert done.returncode == 0, done.stderr
    first, second = records(config)
    assert first.partition() == second.partition()
    for record in (first, second):
        is_json = content_type(record) == JSON_CONTENT_TYPE
        message = Decoder(config).decode(record.value(), json=is_json)
        assert [(r.ranker, r.items, r.scores) for r in map(unpacked, message.rankings)] == [
            ("bm25", ["a", "b", "c"], [9.1, 7.0, 2.2]),
            ("dense", ["b", "d"], None),
        ]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_code_on_the_kafka_page_runs(services, prefix):
    config = deployment(services.kafka, prefix)
    done = python("-c", "\n".join(blocks("how-to/kafka.md", "python")), config=config)
    assert (done.returncode, done.stderr) == (0, "")
    assert keys(config) == ["r-1", "r-1", "r-2", "r-2"]


@pytest.mark.parametrize(
    "text", blocks("reference/messages.md", "json") + blocks("how-to/measure.md", "json")
)
def test_the_messages_on_their_page_fit_the_decoder_and_the_schema(text):
    assert Decoder(Limits()).decode(text.encode(), json=True).request_id in {"r-1", "r-2"}
    jsonschema.validate(json.loads(text), json_schema(Limits()))
