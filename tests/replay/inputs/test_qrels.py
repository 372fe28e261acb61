import pytest

from ulara.replay.inputs import read_qrels
from ulara.schemas.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "1 0 a 2\n1 0 b -2\n02 0 c 0\n",
        "1 4.5  a 2\r\n\r\n1 Q0 b -2\r\n02\t0\tc\t0\r\n1 0 a 0",
        "query-id\tcorpus-id\tscore\n1\ta\t2\n1\tb\t-2\n02\tc\t0\n",
        "1\ta\t2\n1\tb\t-2\n02\tc\t0\n",
        "Label;DocNo;QID;Score\n2.0;a;1;9\n-2.0;b;1;9\n0.0;c;02;9\n",
        '{"1": {"a": 2, "b": -2}, "02": {"c": 0}}',
    ],
)
@pytest.mark.parametrize("name", ["qrels", "qrels.gz"])
def test_every_format_gives_the_same_judgments(save, name, text):
    assert read_qrels(save(name, text)) == {"1": {"a": 2, "b": -2}, "02": {"c": 0}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no judgments"),
        ("1 Q0 a 1 2 x\n", "looks like a run"),
        ("1 0 a 1\n1 0 b 2e9\n", "line 2: the grade '2e9' is not a number within"),
        ("1 0 a 1\n1 0 b 1\n1 0 c\n", "line 3: expected 4 columns, found 3"),
        ("qid,docno,rel\n1,a,\n", "no judgments"),
        ('{"1": {"a": 0.5}}', "the grade 0.5 has a fraction"),
        ('{"request_id": 1, "judgments": {}}', "this is a log"),
    ],
)
def test_wrong_judgments_are_explained(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_qrels(save("qrels", text))
