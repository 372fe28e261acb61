"""The numbers that the monitor keeps for a stream, by their places in a `Sums`.

The kernel is compiled with these values, so after changing one, delete its `*.nbi` file.
"""

from ulara.learning.sums import Shape

# For the stream: requests so far, the count at which a review is due, and the count at which a
# ranker last became established.
COUNT, DUE, NEWEST = range(3)

# A watch follows one yes-or-no symptom of one ranker. SEEN and MISSED count its past, and RUN and
# RUN_MISSED the suspicious stretch that began at SINCE. MILD and SEVERE are the evidence for a
# fault on some requests or on nearly all, and MENDING the evidence that an open one has ended.
STATE, SEEN, MISSED, RUN, RUN_MISSED, SINCE, MILD, SEVERE, MENDING, WATCH_SIZE = range(10)

# Where each watch begins in a ranker's row: out of step with peers that agree among themselves,
# out of step with its only peer, and no answer.
ORDER, PAIR, ANSWER = range(0, 3 * WATCH_SIZE, WATCH_SIZE)

# A watch's states. The last two are faults with no healthy past to return to.
WELL, OPEN, NEVER_AGREED, NEVER_MATCHED = range(4)

# The rest of the row. The first four are recent means, and the next five are counts.
# Then come counts, sums and sums of squares: of the ranker's agreement, with a long and a short
# memory; and of how much more of their usual agreement its witnesses keep than it does, as a rule
# and over the ORDER watch's run.
(
    AGREEMENT, ANSWER_RATE, LENGTH, LATENCY,
    LISTED, ANSWERS, TIMED, COMPARED, OVERLAPS,
    LONG_COUNT, LONG_SUM, LONG_SQUARES,
    SHORT_COUNT, SHORT_SUM, SHORT_SQUARES,
    GAP_COUNT, GAP_SUM, GAP_SQUARES,
    RUN_GAP_COUNT, RUN_GAP_SUM, RUN_GAP_SQUARES,
    FIRST_COUNT, FIRST_TIME, IS_COPY,
    _ROW_SIZE,
) = range(3 * WATCH_SIZE, 3 * WATCH_SIZE + 25)  # fmt: skip

# By pair: requests that both answered, their usual order agreement, their recent overlap, and how
# much of their top is in the same places. That last is kept in the row of the later name.
MET, USUAL, ALIKE, SAME = range(4)

SHAPE = Shape(totals=3, own=_ROW_SIZE, pairs=4)
