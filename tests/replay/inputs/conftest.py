import gzip

import pytest

from ulara.replay.inputs import TableOptions, read_messages
from ulara.schemas.codec import unpacked
from ulara.schemas.limits import Limits


@pytest.fixture
def save(tmp_path):
    """Write a file under the test's folder, gzipped if its name says so."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write


@pytest.fixture
def messages():
    """The messages of some inputs, with Python lists."""

    def read(*paths, columns=(), order=None, **limits):
        options = TableOptions(columns, order=order)
        found = [each.message for each in read_messages(paths, Limits(**limits), options=options)]
        for message in found:
            message.rankings = list(map(unpacked, message.rankings))
        return found

    return read


@pytest.fixture
def lists(messages):
    """`{request: {ranker: items}}` of some inputs."""
    return lambda *paths, **options: {
        message.request_id: {each.ranker: each.items for each in message.rankings}
        for message in messages(*paths, **options)
    }
