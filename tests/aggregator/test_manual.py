import re
from pathlib import Path

import pytest

from ulara.schemas.config import load_config
from ulara.worker.topics import ensure_topics

MANUAL = (Path(__file__).parents[2] / "docs" / "library.md").read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_prints_what_it_says(code, services, prefix, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in (services.environment | {"ULARA_PREFIX": prefix}).items():
        monkeypatch.setenv(name, value)
    if "kafka" in code:
        ensure_topics(load_config(), 1)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)
