from itertools import islice

import numpy as np
import pytest
from scipy.stats import rankdata, spearmanr

from ulara.replay.evaluation import Evaluator, means
from ulara.replay.synthetic import HYBRID_RANKERS, POOR_RANKER, hybrid_search, paper_experiment
from ulara.schemas.codec import as_list, encode_json
from ulara.schemas.decoder import Decoder
from ulara.schemas.limits import Limits


@pytest.mark.parametrize("generate", [paper_experiment, hybrid_search])
def test_generators_are_seeded_and_give_valid_messages(generate):
    first = next(generate(1))
    assert first == next(generate(1))
    assert first.message.rankings != next(generate(2)).message.rankings
    decoded = Decoder(Limits()).decode(encode_json(first.message), json=True)
    assert encode_json(as_list(decoded.rankings[0].items)) == encode_json(
        first.message.rankings[0].items
    )


def test_the_paper_experiment_has_tied_ranks_and_the_papers_baseline():
    correlations = []
    for message, truth in islice(paper_experiment(), 5):
        assert len(message.rankings) == 14
        total = np.zeros(len(truth))
        for ranking in message.rankings:
            assert ranking.ranks == sorted(rankdata(ranking.ranks))
            assert len(set(ranking.ranks)) < len(truth)
            ranks = dict(zip(ranking.items, ranking.ranks, strict=True))
            total += [ranks[item] for item in truth]
        correlations.append(spearmanr(total, range(len(truth))).statistic)
    assert np.mean(correlations) == pytest.approx(0.71, abs=0.02)


def test_one_hybrid_ranker_is_poor_and_scores_follow_the_order():
    judged = list(islice(hybrid_search(), 50))
    evaluator = Evaluator({message.request_id: grades for message, grades in judged})
    quality = {}
    for at, name in enumerate(HYBRID_RANKERS):
        run = {message.request_id: message.rankings[at].items for message, _ in judged}
        quality[name] = means(evaluator.evaluate(run))["map"]
    assert 3 * quality.pop(POOR_RANKER) < min(quality.values())
    for ranking in judged[0].message.rankings:
        assert ranking.scores == sorted(ranking.scores, reverse=not ranking.lower_is_better)
