"""The roles that a table's columns can have, and the names that they usually go by."""

import re

# Each role's names, with letters and digits only. A bar divides surer names from less sure ones.
_NAMES = {
    "request": "requestid | queryid qid topicid searchid questionid queryqid"
    " | request topic | query question querytext",
    "item": "docno | docid documentid itemid corpusid passageid pid productid chunkid did"
    " | docids retrievedids"
    " | item doc document passage url id",
    "rank": "rank position pos ranking docposition",
    "score": "score similarity sim relevancescore | scores retrievescores",
    "distance": "distance dist",
    "ranker": "ranker | rankerid rankername system systemid systemname run runid runname runtag"
    " retriever voter | engine tag model method",
    "stream": "stream",
    "time": "time timestamp eventtime datetime ts | date",
    "query": "querytext | query | question",
    "text": "content contents doccontents doctext documenttext passagetext pagecontent",
    "clicked": "clicked isclicked wasclicked isclick | click clicks",
    "grade": "relevance rel grade label judgment judgement relevant rating",
}
ROLES = {role: [group.split() for group in names.split("|")] for role, names in _NAMES.items()}
"""Each role's names in groups, the surest group first."""
USUAL_NAMES = {name for groups in ROLES.values() for group in groups for name in group}
ORDERING_ROLES = ("rank", "score", "distance")
"""The first of these that a list has decides its order."""

_NOT_IN_NAMES = re.compile(r"[\W_]")


def simplified(name: str) -> str:
    """Return a name without what does not matter in it: case, spaces and punctuation."""
    return _NOT_IN_NAMES.sub("", name.lower()) or name.strip()


def role_of(word: str) -> str | None:
    """Return the role of this name, or the role that a column of this name usually has."""
    word = simplified(word)
    usual = (role for role, groups in ROLES.items() if any(word in group for group in groups))
    return word if word in ROLES else next(usual, None)
