"""Methods that learn from judgments, each scored only on queries that it did not learn from."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import get_args

from xxhash import xxh3_64_intdigest

from ulara.engine.planner import Planner
from ulara.feedback.example import Example, example_of, labels_of
from ulara.feedback.fitting import fit
from ulara.feedback.joiner import identity_of
from ulara.feedback.probfuse import ProbFuse, relevant_shares
from ulara.fusion.batch import Batch, Requests
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.ingest.preparation import preparer
from ulara.replay.evaluation import Qrels
from ulara.schemas.errors import SettingsError
from ulara.schemas.feedback import Base, Remedy
from ulara.schemas.messages import Message
from ulara.schemas.settings import DEFAULT_METHOD, Settings

FOLDS = 5
TRAINED_DEFAULT = "ulara-trained"
TRAINED_METHODS = {
    TRAINED_DEFAULT: {"base": get_args(Base), "remedy": get_args(Remedy)},
    "probfuse": {},
}
"""The methods that need judgments, with the values that each one's options may have."""


def is_trained(spec: str) -> bool:
    """Whether a method needs judgments to train on."""
    return spec.partition(":")[0] in TRAINED_METHODS


def deployable(methods: Sequence[str], *, has_other_streams: bool) -> list[str]:
    """Return the methods that a deployment can run.

    Its streams all fit their labels in the same way.
    """
    ours = [each for each in methods if each.partition(":")[0] == TRAINED_DEFAULT]
    return [each for each in methods if not is_trained(each)] + (
        ours[:1] if has_other_streams else ours
    )


def settings_of(spec: str) -> dict[str, str]:
    """Return what a text such as `ulara-trained:base=listnet,remedy=sigmoid` asks for."""
    name, _, written = spec.partition(":")
    options = dict(option.partition("=")[::2] for option in written.split(",") if option)
    allowed = TRAINED_METHODS[name]
    if any(value not in allowed.get(key, ()) for key, value in options.items()):
        known = ", ".join(f"{key}={'|'.join(values)}" for key, values in allowed.items())
        raise SettingsError(f"method {spec}: {name} takes {known or 'no options'}")
    return {f"feedback_{key}": value for key, value in options.items()}


class CrossValidation:
    """One stream's judged requests, in folds that depend only on their ids."""

    def __init__(
        self,
        stream: str,
        judged: Mapping[str, Message],
        qrels: Qrels,
        settings: Settings,
        planner: Planner,
    ) -> None:
        self._stream, self._judged = stream, judged
        self._settings, self._planner = settings, planner
        self._batch, self._prepare = Batch(settings), preparer(settings)
        self._identity = identity_of(settings, stream)
        self._feedback = {topic: Message(topic, judgments=qrels[topic]) for topic in judged}
        topics = sorted(judged, key=lambda topic: xxh3_64_intdigest(topic.encode()))
        self._fold_of = {topic: place % FOLDS for place, topic in enumerate(topics)}

    def rankings(self, spec: str, depth: int) -> dict[str, list[str]]:
        """Return each judged topic's first items, from a model trained on the other folds."""
        fusers = list(self._probfuse() if spec.startswith("probfuse") else self._ours(spec))
        depth = min(depth, self._settings.of(self._stream).top or depth)
        return {
            topic: fusers[fold].decoded(self._request(topic), depth)[0]
            for topic, fold in self._fold_of.items()
        }

    def _request(self, topic: str) -> Requests:
        lists = self._judged[topic].rankings
        return self._batch.one(self._prepare(self._stream, lists) if self._prepare else lists)

    @cached_property
    def _examples(self) -> list[Example]:
        found = (
            example_of(self._request(topic), each, labels_of(each, self._identity), self._identity)
            for topic, each in self._feedback.items()
        )
        return list(filter(None, found))

    def _ours(self, spec: str) -> Iterator[Fuser]:
        """Labels in the log itself are left out, since they may be on the tested queries."""
        stream, settings = self._stream, self._settings.model_copy(update=settings_of(spec))
        planner = Planner(settings, lambda _: [self._planner.statistics(stream)])
        for fold in range(FOLDS):
            taught = [each for each in self._examples if self._fold_of[each.request_id] != fold]
            planner.fits[stream] = fit([taught], planner.unsupervised(stream), settings)
            yield planner.plan_for(stream, DEFAULT_METHOD).fuser

    def _probfuse(self) -> Iterator[Fuser]:
        models = [ProbFuse() for _ in range(FOLDS)]
        for topic, fold in self._fold_of.items():
            request, labels = self._request(topic), labels_of(self._feedback[topic], self._identity)
            shares = relevant_shares(request, labels, self._identity)
            for model in models[:fold] + models[fold + 1 :]:
                model.learn(shares)
        return (Fuser(model.method(), Weights({}), self._settings.max_rankers) for model in models)
