"""Alerts in words that a person can act on, for pages, logs, commands and the webhook."""

from collections.abc import Mapping, Sequence
from typing import Any

from ulara.schemas.messages import CLOSED, RECOVERED, Alert

_LONGEST_QUOTE, _MOST_QUOTED = 80, 3
_HEADLINES = {
    RECOVERED: "has recovered",
    CLOSED: "is no longer reported",
    "silent": "has stopped answering",
    "degraded": "is returning poor results",
    "quality-fell": "does worse on labelled queries than it used to",
    "changed": "is returning different results than it used to",
    "drifted-apart": "disagrees with another ranker",
    "no-overlap": "shares almost no results with the others",
    "near-copy": "is nearly a copy of another",
}
_ADVICE = {
    "silent": "Check that its service is up, and answers within the deadline.",
    "degraded": "Check its latest deployment, index and model.",
    "quality-fell": "Check its latest deployment or, if all fell, their data and the judge.",
    "changed": "If nobody meant to change it, check its latest deployment, index and model.",
    "drifted-apart": "Try a few queries on both, and mute the one that is wrong.",
    "no-overlap": "Check its examples. Mute it if they are wrong, or else make its ids match "
    'theirs; for web addresses, set identity = "url".',
    "near-copy": "Check whether both call the same backend. If so, one can go.",
}
_ENDINGS = {
    "mended": "Its lists are as they were before.",
    "overruled": "Labels show that its lists are useful.",
    "accepted": "Nothing showed the change to be bad, so it now counts as normal.",
    "downgraded": "It agrees with the others again, but is not as it was.",
    "superseded": "Another incident tells of the same fault.",
    "retired": "The ranker or the segment is gone.",
}


def headline(alert: Alert) -> str:
    """Say which ranker the alert is about, and what has happened to it."""
    happened = _HEADLINES.get(alert.kind, f"is {alert.kind}")
    ranker = f"Ranker {_quoted([alert.ranker])} of stream {_quoted([alert.stream])}"
    lists = scope(alert.evidence)
    return f"{ranker}, {lists}, {happened}." if lists else f"{ranker} {happened}."


def summary(alert: Alert) -> str:
    """Say what has happened, what was seen and what was done. It holds no query and no id."""
    return " ".join(filter(None, (headline(alert), *_findings(alert))))


def description(alert: Alert) -> str:
    """Say what was seen, what was done and what to do, with an example of an open incident."""
    evidence, sentences = alert.evidence, [*_findings(alert), _ADVICE.get(alert.kind)]
    if together := [name for name in evidence.get("together", ()) if name != alert.ranker]:
        sentences.append(f"It began together with {_quoted(together)}: look for a shared cause.")
    if evidence.get("examples") and "from" not in evidence:
        sentences.append(_example(evidence["examples"][0]))
    return " ".join(filter(None, sentences))


def scope(evidence: Mapping[str, Any]) -> str:
    """Say which of a ranker's lists an incident is about, or nothing if it is about all.

    >>> scope({"version": "v2", "segment": "locale=de"})
    'as version “v2” in “locale=de”'
    """
    parts = ("as version", evidence.get("version")), ("in", evidence.get("segment"))
    return " ".join(f"{words} {_quoted([name])}" for words, name in parts if name)


def ending(how: str | None) -> str:
    """Say why an incident ended. Earlier releases did not record that."""
    return _ENDINGS.get(how or "", "")


def symptom(kind: str, evidence: Mapping[str, Any]) -> str:
    """Say what the monitor saw and how often, or nothing if the evidence is of an unknown form."""
    if "from" in evidence:
        return f"No longer {evidence['from']}. {ending(evidence.get('ended'))}".strip()
    if "reason" not in evidence:
        return _symptom_of_0_1_0(kind, evidence)
    sentences = [evidence["reason"]]
    if (other := evidence.get("other")) and kind != "no-overlap":
        named = f"{_quoted([other])} {scope({'version': evidence.get('other_version')})}"
        sentences.append(f"The other ranker is {named.strip()}.")
    if (count := evidence.get("affected", evidence.get("unanswered"))) is not None:
        noun = "probes" if evidence.get("source") == "probes" else "requests"
        tried = f"{evidence['requests']} {noun}"
        sentences.append(f"This was seen in {count} of {tried}{_usually(evidence)}.")
    return " ".join(sentences)


def _findings(alert: Alert) -> tuple[str, str | None]:
    return symptom(alert.kind, alert.evidence), alert.evidence.get("action")


def _usually(evidence: Mapping[str, Any]) -> str:
    return f" (usually {evidence['usual_share']:.0%})" if "usual_share" in evidence else ""


def _symptom_of_0_1_0(kind: str, evidence: Mapping[str, Any]) -> str:
    """The alerts and incidents that 0.1.0 stored have only counts."""
    requests, other = evidence.get("requests"), evidence.get("other")
    if "unanswered" in evidence:
        return f"No answer to {evidence['unanswered']} of {requests} requests{_usually(evidence)}."
    if "same_places" in evidence:
        return f"{evidence['same_places']:.0%} of its top ten is where “{other}” has it."
    if kind == "no-overlap":
        peers = f"“{other}”" if other else "any other ranker"
        return f"No item shared with {peers} in {requests} requests. Do their ids differ in form?"
    peers = f"“{other}”" if other else "the other rankers"
    doubt = " With only two, nothing shows which is wrong." if kind == "drifted-apart" else ""
    if "out_of_step" in evidence:
        share = f"{evidence['out_of_step']} of {requests} requests"
        return f"Disagreed with {peers} on {share}{_usually(evidence)}.{doubt}"
    if "agreement" in evidence:
        return f"Has never agreed with {peers} more than a shuffled list would.{doubt}"
    return ""


def _example(example: Mapping[str, Any]) -> str:
    query = _quoted([example["query"]]) if example.get("query") else "one request"
    clauses = [f"For {query} it returned {_quoted(example.get('returned') or ()) or 'nothing'}"]
    if example.get("before"):
        clauses.append(f"it used to return {_quoted(example['before'])}")
    for peer, items in list((example.get("peers") or {}).items())[:1]:
        clauses.append(f"{_quoted([peer])} returned {_quoted(items) or 'nothing'}")
    return f"{'; '.join(clauses)}."


def _quoted(texts: Sequence[str]) -> str:
    """Quote the first few of users' texts, each shortened and on one line."""
    lines = map(_printable, texts[:_MOST_QUOTED])
    return ", ".join(
        f"“{line[:_LONGEST_QUOTE]}{'…' * (len(line) > _LONGEST_QUOTE)}”" for line in lines
    )


def _printable(text: object) -> str:
    """A name must not add a line to a log, or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(str(text).split()))
