import pytest

from ulara.replay.inputs import read_messages
from ulara.replay.inputs.paths import natural
from ulara.schemas.errors import InputError
from ulara.schemas.limits import Limits

RUN = "1 Q0 a 1 2.5 x\n"


@pytest.mark.parametrize(
    "names",
    [
        {"input.bm25": "input.bm25", "input.dense.gz": "input.dense"},
        {"bm25.k1-0.9.run.gz": "bm25.k1-0.9", "bm25.k1-0.4.RUN": "bm25.k1-0.4"},
        {"a/run.txt": "a/run", "b/run.txt": "b/run", "b/other.txt": "other"},
        {"a/x/run": "a/x/run", "b/x/run": "b/x/run"},
        {"r.run": "r.run", "r.txt": "r.txt"},
    ],
)
def test_file_names_give_distinct_rankers(save, lists, names):
    assert set(lists(*(save(name, RUN) for name in names))["1"]) == set(names.values())


def test_a_file_given_twice_counts_once(save, lists, tmp_path):
    path = save("runs/r.run", RUN)
    assert lists(path, tmp_path, tmp_path / "runs/../runs") == {"1": {"r": ["a"]}}


def test_a_folder_gives_only_its_runs(save, lists, tmp_path, caplog):
    save("runs/r.run.gz", RUN)
    save("runs/no-qrels.run", RUN)
    for name in (".hidden.run", ".git/x.run", "README.txt", "notes.md", "r.run~"):
        save(name, RUN)
    save("truth.txt", "1 0 a 1\n")
    save("test.tsv", "query-id\tcorpus-id\tscore\n1\ta\t1\n")
    save("bare.tsv", "1\ta\t1\n1\tb\t1\n")
    save("labels.csv", "qid,docno,label\n1,a,1\n")
    save("qrels.json", '{"1": {"a": 1}}')
    save("weights.json", '{"default": {"queries": 2, "weights": {"r": 1.0}}}')
    save("corpus.jsonl", '{"_id": "a", "text": "words"}\n')
    save("topics.tsv", "1\twhat is a run\n")
    save("queries.csv", "id,query\n1,what is a run\n")
    save("r.eval", "map\t1\t0.25\nP_10\t1\t0.5\n")
    save("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "runs/loop").symlink_to(tmp_path)
    assert lists(tmp_path) == {"1": {"no-qrels": ["a"], "r": ["a"]}}
    assert "topics.tsv is left out" in caplog.text


def test_a_broken_run_in_a_folder_is_an_error(save, lists, tmp_path):
    save("good.run", RUN)
    save("input.bad", "oops\n" + RUN * 2)
    with pytest.raises(InputError, match=r"input\.bad, line 1"):
        lists(tmp_path)


def test_nothing_to_read_is_an_error(lists, tmp_path):
    with pytest.raises(InputError, match="there are no rankings in"):
        lists(tmp_path)
    with pytest.raises(InputError, match=r"absent\.run: No such file"):
        lists(tmp_path / "absent.run")


def test_an_empty_run_is_reported_and_stops_nothing_unless_it_is_alone(save, lists, caplog):
    empty = save("empty.run", "")
    assert lists(empty, save("r.run", RUN)) == {"1": {"r": ["a"]}}
    assert "empty.run is empty" in caplog.text
    with pytest.raises(InputError, match="there are no rankings in"):
        lists(empty, save("header.csv", "qid,docno"))


def test_progress_rises_to_the_size_of_the_files(save):
    paths = [save("r.run", RUN), save("l.jsonl.gz", '{"request_id": 1, "judgments": {}}\n' * 200)]
    reports = []
    list(read_messages(paths, Limits(), lambda *report: reports.append(report)))
    size = sum(path.stat().st_size for path in paths)
    assert reports == sorted(reports)
    assert reports[0] < reports[-1] == (size, size)


def test_natural_order():
    ids = ["01", "1", "2", "10", "9" * 5000, "a", "q2", "q10"]
    assert sorted(ids[3:] + ids[:3], key=natural) == ids
