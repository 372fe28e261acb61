import gzip
import json
import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ulara.replay.outputs import open_output
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.messages import Fused
from ulara.stores.atomic_file import atomic_file


def fused(items=("a", "b"), scores=(0.3, 0.1), request_id="q", stream="default"):
    return Fused(request_id, stream, list(items), list(scores), "rrf", 0, [])


def save(path, *rankings):
    with open_output(path) as write:
        for ranking in rankings:
            write(ranking)
    return path


def test_a_trec_run(tmp_path):
    path = save(tmp_path / "out.run", fused(), fused([], [], "none"), fused("ba", [1, 1], "tie"))
    assert (
        path.read_text()
        == "q Q0 a 1 0.3 rrf\nq Q0 b 2 0.1 rrf\ntie Q0 b 1 1.0 rrf\ntie Q0 a 2 1.0 rrf\n"
    )


def test_gzipped_json_lines_are_the_same_bytes_under_any_name(tmp_path):
    one, two = (save(tmp_path / name, fused(), fused()) for name in ("a.jsonl.gz", "b.JSONL.GZ"))
    assert one.read_bytes() == two.read_bytes()
    lines = gzip.decompress(one.read_bytes()).splitlines()
    assert [json.loads(line)["items"] for line in lines] == [["a", "b"]] * 2


def test_standard_output(capsys):
    save("-", fused())
    assert json.loads(capsys.readouterr().out)["scores"] == [0.3, 0.1]


SCORES = st.sampled_from([0.0, -0.0, 1.0, 1 + 1e-12, 1 - 1e-7, -5.0, -5 - 1e-9, 1e-300, 1e300])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations("abcdef"), st.lists(SCORES | st.floats(-9, 9), min_size=6, max_size=6))
def test_a_run_keeps_our_order_in_single_and_double_precision(tmp_path_factory, items, scores):
    ranking = fused(items, sorted(scores, reverse=True))
    path = save(tmp_path_factory.getbasetemp() / "order.run", ranking)
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for Linux on Arm")
    run = pytrec_eval.parse_run(path.read_text().splitlines())
    assert sorted(items, key=lambda item: (run["q"][item], item), reverse=True) == list(items)
    for rank, item in enumerate(items, 1):
        evaluator = pytrec_eval.RelevanceEvaluator({"q": {item: 1}}, {"recip_rank"})
        assert evaluator.evaluate(run)["q"]["recip_rank"] == pytest.approx(1 / rank)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (fused(["a", "b c"], request_id="r"), "the id 'b c' is empty or has whitespace"),
        (fused(request_id="r\n"), "whitespace"),
        (fused(), "'q' comes twice"),
        (fused(stream="web"), "'q' comes in 'default' and 'web'"),
    ],
)
def test_what_a_run_cannot_hold_leaves_the_older_file_alone(tmp_path, second, cause):
    path = tmp_path / "out.run"
    path.write_text("older")
    with pytest.raises(InputError, match=cause):
        save(path, fused(), second)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_a_file_appears_only_when_it_is_whole(tmp_path):
    path = tmp_path / "out.jsonl"
    with open_output(path) as write:
        write(fused())
        assert not path.exists()
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_and_private_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link.run"
    real.touch(0o600)
    link.symlink_to(real)
    save(link, fused())
    assert real.read_text().startswith("q Q0")
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        save(pipe, fused())
        assert json.loads(reader.read())["request_id"] == "q"
    assert pipe.is_fifo()


def test_unusable_paths_are_refused_before_any_work(tmp_path):
    with pytest.raises(SettingsError, match=r"end the name in \.jsonl"):
        save(tmp_path / "out.xlsx")
    with pytest.raises(InputError, match=r"out\.run: cannot be written: No such file"):
        save(tmp_path / "absent" / "out.run")


def test_the_file_behind_a_descriptor_is_added_to_and_not_replaced(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("earlier\n")
    with log.open("a") as redirected, atomic_file(f"/dev/fd/{redirected.fileno()}") as write:
        write(b"weights\n")
    assert log.read_text() == "earlier\nweights\n"
