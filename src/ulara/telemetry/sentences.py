"""Alerts in words that a person can act on, for the dashboard and the webhook."""

from collections.abc import Mapping, Sequence
from typing import Any

from ulara.schemas.messages import RECOVERED, Alert

_LONGEST_QUOTE, _MOST_QUOTED = 80, 3
_HEADLINES = {
    RECOVERED: "has recovered",
    "silent": "has stopped answering",
    "degraded": "is returning poor results",
    "quality-fell": "does worse on labelled queries than it used to",
    "changed": "is returning different results than it used to",
    "drifted-apart": "disagrees with another ranker",
    "no-overlap": "shares no results with the others",
    "near-copy": "is nearly a copy of another",
}
_ADVICE = {
    "silent": "Check that its service is up, and answers within the deadline.",
    "degraded": "Check its latest deployment, index and model. You can mute it until it is mended.",
    "quality-fell": "Check its latest deployment or, if all fell, their data and the judge.",
    "changed": "If nobody meant to change it, check its latest deployment, index and model.",
    "drifted-apart": "Try a few queries on both, and mute the one that is wrong.",
    "no-overlap": 'Make its ids match theirs; for web addresses, set identity = "url".',
    "near-copy": "Check whether both call the same backend. If so, one can go.",
}


def headline(alert: Alert) -> str:
    """Say which ranker the alert is about, and what has happened to it."""
    happened = _HEADLINES.get(alert.kind, f"is {alert.kind}")
    return f"Ranker {_quoted([alert.ranker])} of stream {_quoted([alert.stream])} {happened}."


def description(alert: Alert) -> str:
    """Say what the monitor saw and what to do, with an example if the evidence has one."""
    evidence = alert.evidence
    sentences = [symptom(alert.kind, evidence), _ADVICE.get(alert.kind, "")]
    if together := [name for name in evidence.get("together", ()) if name != alert.ranker]:
        sentences.append(f"It began together with {_quoted(together)}: look for a shared cause.")
    if examples := evidence.get("examples"):
        sentences.append(_example(examples[0]))
    return " ".join(filter(None, sentences))


def symptom(kind: str, evidence: Mapping[str, Any]) -> str:
    """Say what the monitor saw, or nothing if the evidence is of an unknown form."""
    requests, other = evidence.get("requests"), evidence.get("other")
    if "reason" in evidence:
        named = f" The other ranker is {_quoted([other])}." if other else ""
        return f"{evidence['reason']}{named}"
    # A recovery has no reason, and nor has an alert or an incident that 0.1.0 stored.
    usually = f" (usually {evidence['usual_share']:.0%})" if "usual_share" in evidence else ""
    if kind == RECOVERED:
        return f"No longer {evidence['from']}."
    if "unanswered" in evidence:
        return f"No answer to {evidence['unanswered']} of {requests} requests{usually}."
    if "same_places" in evidence:
        return f"{evidence['same_places']:.0%} of its top ten is where “{other}” has it."
    if kind == "no-overlap":
        peers = f"“{other}”" if other else "any other ranker"
        return f"No item shared with {peers} in {requests} requests. Do their ids differ in form?"
    peers = f"“{other}”" if other else "the other rankers"
    doubt = " With only two, nothing shows which is wrong." if kind == "drifted-apart" else ""
    if "out_of_step" in evidence:
        share = f"{evidence['out_of_step']} of {requests} requests"
        return f"Disagreed with {peers} on {share}{usually}.{doubt}"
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
    lines = (" ".join(str(text).split()) for text in texts[:_MOST_QUOTED])
    return ", ".join(
        f"“{line[:_LONGEST_QUOTE]}{'…' * (len(line) > _LONGEST_QUOTE)}”" for line in lines
    )
