"""The kinds of incident."""

SILENT = "silent"
DEGRADED = "degraded"
QUALITY_FELL = "quality-fell"
NO_OVERLAP = "no-overlap"
DRIFTED_APART = "drifted-apart"
CHANGED = "changed"
NEAR_COPY = "near-copy"
KINDS = (SILENT, DEGRADED, QUALITY_FELL, NO_OVERLAP, DRIFTED_APART, CHANGED, NEAR_COPY)
"""The kinds, gravest first."""

UNDECIDED = (NO_OVERLAP, DRIFTED_APART)
"""These kinds say that rankers disagree, and nothing shows which is wrong."""

EXPLAINS = {
    DEGRADED: (QUALITY_FELL, NO_OVERLAP, DRIFTED_APART, CHANGED, NEAR_COPY),
    DRIFTED_APART: (NO_OVERLAP,),
}
"""By kind, the kinds that would only tell of the same fault again."""


def gravity(kind: str) -> int:
    """Return a key that sorts the gravest kind first, and the kinds of added symptoms last."""
    return KINDS.index(kind) if kind in KINDS else len(KINDS)
