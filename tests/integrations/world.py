"""Three retrievers, of which one turns to junk halfway, and the manual's examples."""

import random
import re
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st

NAMES = ["bm25", "dense", "junk"]
QUERIES = [f"query {number}" for number in range(60)]

# Few ids make for ties, and for repeats within a list.
ID_LISTS = st.lists(st.lists(st.sampled_from("abcdefgh"), max_size=6), min_size=1, max_size=4)
WEIGHTS = st.none() | st.lists(st.sampled_from([0, 0.1, 0.3, 1, 2.5]), min_size=4, max_size=4)
quickly = settings(max_examples=40, deadline=None, derandomize=True)


def search(name, query):
    """Ids with falling scores."""
    rng = random.Random(f"{name} {query}")
    if name == "junk" and query not in QUERIES[:30]:
        ids = [f"junk-{number}" for number in rng.sample(range(10**6), 10)]
    else:
        ids = [f"{query}-{n}" for n in sorted(range(12), key=lambda n: n + 8 * rng.random())[:10]]
    return [(item, 10.0 - place) for place, item in enumerate(ids)]


def has_learned(aggregator, junk="junk"):
    weights = aggregator.weights()
    return aggregator.counts()["requests"] >= len(QUERIES) and weights[junk] < 0.5 / len(weights)


def run_manual(heading):
    """Run a section's code as it was released and as it is now, and return the last variables."""
    _run(Path(__file__).with_name("manual_0_2_0.md"), heading)
    return _run(Path(__file__).parents[2] / "docs/how-to/frameworks.md", heading)


def _run(page, heading):
    section = page.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    blocks, variables = re.findall(r"```python\n(.*?)```", section, re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, variables)
    return variables
