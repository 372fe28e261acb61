import pytest

from ulara.feedback import probfuse
from ulara.feedback.example import Label
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.schemas.lists import as_rankings
from ulara.schemas.settings import Settings


def test_an_item_scores_its_segments_chances_over_their_numbers(monkeypatch):
    monkeypatch.setattr(probfuse, "SEGMENTS", 2)
    batch, model = Batch(Settings()), probfuse.ProbFuse()

    def request(**lists):
        return batch.one(as_rankings({name: own and list(own) for name, own in lists.items()}))

    for second, relevant in (("dcba", "abc"), (None, "a")):
        labels = dict.fromkeys(relevant, Label(1)) | {"d": Label(0)}
        model.learn(probfuse.relevant_shares(request(A="abcd", B=second), labels, str))
    # A's chances are 3/4 and 1/4; B's are 1/2 and 1, from the one request that it answered.
    fuser = Fuser(model.method(), Weights({}), 3)
    items, scores = fuser.decoded(request(A="xy", B="zx", new="w"), None)
    assert items == ["x", "z", "y", "w"]
    assert scores == pytest.approx([3 / 4 + 1 / 2, 1 / 2, 1 / 8, 0])
