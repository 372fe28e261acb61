"""Redraw figures 2 to 5 of Klementiev, Roth and Small (ECML 2007) with ulara's own engine.

python -m benchmarks.paper DATA_FOLDER [--figures FOLDER]
"""

import argparse
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import pytrec_eval
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from ulara.engine.output import fuse_one
from ulara.replay.evaluation import TREC_DEPTH, Evaluator, means
from ulara.replay.faults import break_rankers
from ulara.replay.inputs import read_messages, read_qrels
from ulara.replay.replayer import Replayer
from ulara.replay.synthetic import PAPER_WINDOWS, paper_experiment
from ulara.replay.timeline import as_entries
from ulara.schemas.codec import unpacked
from ulara.schemas.errors import UlaraError
from ulara.schemas.settings import Settings

BASELINE = "combmnz-rank"
VARIANTS = ("ulara-add", "ulara-exp")
METHODS = (BASELINE, *VARIANTS, "rrf")
PRINTED_GAINS = {"ulara-add": (5, 0.24), "ulara-exp": (40, 0.28)}
TOLERANCE = 0.02
REQUESTS, SEEDS = 50, 10
RANDOM_COUNTS = (0, 10, 20, 25, 30, 35, 38)
RECALLS = [level / 10 for level in range(11)]


def fused_by(methods, messages, settings, *, learn_first):
    """For each request, each method's plan and its ranking, from one learner."""
    replayer = Replayer(settings)
    entries = as_entries(messages, "the benchmark")
    for request in replayer.requests(entries, learn_first=learn_first, singly=True):
        plans = {name: replayer.engine.planner.plan_for(request.stream, name) for name in methods}
        message = request.messages[0]
        yield plans, {name: fuse_one(request.requests, message, plans[name]) for name in methods}


def synthetic(seeds=SEEDS):
    """Spearman's ρ, and mean weights by window, after 0 to 50 requests, as means over seeds.

    Each ρ is measured on a request that has not been learned from.
    """
    rho = {method: np.zeros(REQUESTS + 1) for method in (BASELINE, *VARIANTS)}
    weights = defaultdict(lambda: np.zeros(REQUESTS + 1))
    windows = list(PAPER_WINDOWS.values())
    for seed in range(seeds):
        messages, truths = zip(*islice(paper_experiment(seed), REQUESTS + 1), strict=True)
        results = fused_by(rho, messages, Settings(), learn_first=False)
        for learned, (plans, fused) in enumerate(results):
            for method, ranking in fused.items():
                scores = dict(zip(ranking.items, ranking.scores, strict=True))
                ranks = [-scores[item] for item in truths[learned]]
                rho[method][learned] += spearmanr(ranks, range(len(ranks))).statistic / seeds
            for method in VARIANTS:
                shares = plans[method].fuser.weights.shares()
                for ranker, window in PAPER_WINDOWS.items():
                    share = shares.get(ranker, 1 / len(windows))
                    weights[method, window][learned] += share / windows.count(window) / seeds
    return rho, weights


def runs_of(messages):
    """`{method: {topic: items}}`, learning first as the paper does."""
    runs = defaultdict(dict)
    for _, fused in fused_by(METHODS, messages, Settings(top=TREC_DEPTH), learn_first=True):
        for method, ranking in fused.items():
            runs[method][ranking.request_id] = ranking.items
    return runs


def precision_by_recall(run, qrels):
    """trec_eval's interpolated precision at the eleven standard levels of recall."""
    scored = {
        topic: {item: -place for place, item in enumerate(items)} for topic, items in run.items()
    }
    topics = pytrec_eval.RelevanceEvaluator(qrels, {"iprec_at_recall"}).evaluate(scored).values()
    return [fmean(topic[f"iprec_at_recall_{level:.2f}"] for topic in topics) for level in RECALLS]


def trec3(folder):
    """Precision by recall on the clean runs, and MAP as more and more of them turn random."""
    qrels = read_qrels(folder / "qrels.txt")
    evaluator = Evaluator(qrels)
    messages = [entry.message for entry in read_messages([folder / "runs"], Settings())]

    def mean_ap(run):
        return means(evaluator.evaluate(run))["map"]

    alone = defaultdict(dict)
    for message in messages:
        for ranking in message.rankings:
            alone[ranking.ranker][message.request_id] = unpacked(ranking).items
    best = max(alone.values(), key=mean_ap)
    print(f"Best single run: MAP {mean_ap(best):.4f}")
    curves = {"best single run": precision_by_recall(best, qrels)}
    drawn = np.random.default_rng(0).permutation(sorted(alone)).tolist()
    maps = defaultdict(list)
    for count in RANDOM_COUNTS:
        broken = break_rankers(messages, "random", drawn[:count]) if count else messages
        for method, run in runs_of(broken).items():
            maps[method].append(mean_ap(run))
            if not count:
                curves[method] = precision_by_recall(run, qrels)
    return curves, maps


def draw(path, xs, series, x_label, y_label):
    """One figure. A method keeps its colour from one figure to the next."""
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    styles = defaultdict(lambda: iter(("-", "--", ":")))
    for label, values in series.items():
        method = label.partition(",")[0]
        colour = f"C{METHODS.index(method)}" if method in METHODS else "grey"
        axes.plot(xs, values, next(styles[method]), color=colour, label=label)
    columns = 2 if len(series) > 5 else len(series)
    figure.legend(loc="outside upper center", fontsize=7, frameon=False, ncols=columns)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def print_rows(title, xs, series):
    """A figure's numbers."""
    print(f"\n{title:<18}", *(f"{x:>6g}" for x in xs))
    for label, values in series.items():
        print(f"{label:<18}", *(f"{value:.4f}" for value in values))


def main():
    """Exits with 1 if a synthetic gain is not within the tolerance of the printed one."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="holds trec3/runs and trec3/qrels.txt")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    arguments = parser.parse_args()
    try:
        curves, maps = trec3(arguments.data / "trec3")
    except UlaraError as error:
        parser.exit(1, f"{error}\n")
    rho, weights = synthetic()
    by_window = {f"{method}, ω={window}": each for (method, window), each in weights.items()}

    arguments.figures.mkdir(parents=True, exist_ok=True)
    learned = range(REQUESTS + 1)
    figures = [
        (learned, rho, "Requests learned from", "Spearman's ρ"),
        (learned, by_window, "Requests learned from", "Mean weight of a ranker"),
        (RECALLS, curves, "Recall", "Interpolated precision"),
        (RANDOM_COUNTS, maps, "Random rankers, of 40", "MAP"),
    ]
    for number, figure in enumerate(figures, 2):
        draw(arguments.figures / f"paper-{number}.png", *figure)

    print_rows("Precision at recall", RECALLS, curves)
    print_rows("MAP, with random", RANDOM_COUNTS, maps)
    print_rows("Weight after", [REQUESTS], {name: each[-1:] for name, each in by_window.items()})
    print(f"\nρ of {BASELINE}: {rho[BASELINE].mean():.3f}")
    misses = 0
    for method, (after, printed) in PRINTED_GAINS.items():
        gain = rho[method][after] - rho[BASELINE][after]
        misses += abs(gain - printed) > TOLERANCE
        print(f"{method} gains {gain:+.3f} after {after} requests; the paper has {printed:+.2f}")
    parser.exit(bool(misses))


if __name__ == "__main__":
    main()
