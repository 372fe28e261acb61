"""The monitor's work on every request. It only counts; `review.py` draws the conclusions."""

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Indexes, Kernel, Matrix, inlined, unsigned
from ulara.learning.agreement import Agreement
from ulara.learning.sums import Sums
from ulara.monitor import state as at
from ulara.monitor.symptom import BAR, weigh

ESTABLISHED = 32
"""Requests that a ranker must take part in before anything is said of it."""
SILENCE_BAR = 2 * BAR
"""Higher, since failures come in bursts."""
SIGNS_OF_LIFE = 5
COPY_FROM, COPY_UNTIL = 0.8, 0.5
_COPY_OVERLAP = 0.9
"""Below this overlap, two lists are too far apart for their places to be worth comparing."""
_LEAST_DIFFERENCE = 0.05
_CLEAR_OF_CHANCE = 4.5**2
_OUT_OF_STEP = 0.4
"""A list is out of step below this part of the agreement expected of it."""
_CREDIBLE = 0.25
"""Witnesses that keep less of their usual agreement with each other show a hard query."""
_RECENT, _SHORT, _LONG = 32.0, 64.0, 1000.0
_TOP = 10

SCRATCH_SIZE = 4
_IS_WITNESS, _SUPPORT, _USUAL_SUPPORT = range(3)
"""Scratch by list."""
_OUTCOME = 3
"""Scratch by slot, zero between requests."""
_ABSENT, _EMPTY, _FAILED, _ANSWERED = range(4)


@inlined
def _moved(mean: float, value: float, count: float, memory: float) -> float:
    return mean + (value - mean) / min(count, memory)


@inlined
def _add_faded(row: Floats, column: int, value: float, memory: float) -> None:
    kept = 1 - 1 / memory
    row[column] = kept * row[column] + 1
    row[column + 1] = kept * row[column + 1] + value
    row[column + 2] = kept * row[column + 2] + value * value


@inlined
def agrees_lately(row: Floats) -> bool:
    """Whether the ranker's recent agreement is well above what a shuffled list would get."""
    total = row[at.SHORT_SUM]
    is_clear: bool = total > 0 and total * total > _CLEAR_OF_CHANCE * row[at.SHORT_SQUARES]
    return is_clear


@inlined
def _sameness(items: Indexes, mine: int, theirs: int, length: int) -> float:
    """The part of one list's top that the other has in nearly the same places."""
    top, same = min(length, _TOP), 0
    for place in range(top):
        slack = (place + 2) >> 2
        for near in range(place - slack, min(place + slack + 1, length)):
            same += items[unsigned(mine + place)] == items[unsigned(theirs + near)]
    return same / top


@inlined
def _take_attendance(sums: Sums, scratch: Matrix, is_answerable: bool, time: float) -> bool:
    is_due = False
    for slot in range(len(sums.own)):
        row, outcome = sums.own[slot], scratch[slot, _OUTCOME]
        scratch[slot, _OUTCOME] = _ABSENT
        if row[at.FIRST_COUNT] == 0:
            continue
        answered, failed = outcome == _ANSWERED, outcome == _FAILED
        age = sums.totals[at.COUNT] - row[at.FIRST_COUNT] + 1
        row[at.ANSWER_RATE] = _moved(row[at.ANSWER_RATE], 1.0 * answered, age, _RECENT)
        if not (is_answerable or failed):
            continue
        row[at.LISTED] += outcome != _ABSENT
        if outcome != _ABSENT and row[at.LISTED] == ESTABLISHED:
            sums.totals[at.NEWEST], is_due = sums.totals[at.COUNT], True
        state = row[at.ANSWER + at.STATE]
        evidence = weigh(row, at.ANSWER, not answered, not failed, time)
        is_due |= (
            evidence > (SILENCE_BAR if state == at.WELL else BAR) and row[at.LISTED] >= ESTABLISHED
        )
        is_due |= state == at.NEVER_MATCHED and row[at.ANSWERS] >= SIGNS_OF_LIFE
    return is_due


@inlined
def _judge(i: int, slots: Indexes, order: Floats, sums: Sums, scratch: Matrix, time: float) -> bool:
    """Hold list i against the witnesses, each believed as far as it agrees with the rest."""
    count, mine = len(slots), unsigned(slots[i])
    row, usual = sums.own[mine], sums.pairs[at.USUAL]
    state = row[at.ORDER + at.STATE]
    peers = total = kept = usual_kept = jury = usual_jury = 0.0
    found = expected = belief = squares = forth = back = 0.0
    for j in range(count):
        if j == i or not scratch[j, _IS_WITNESS] or not order[i * count + j] > -2:
            continue
        ours, theirs = order[i * count + j], order[j * count + i]
        our_usual = max(usual[mine, unsigned(slots[j])], 0.0)
        their_usual = max(usual[unsigned(slots[j]), mine], 0.0)
        support, usual_support = scratch[j, _SUPPORT], scratch[j, _USUAL_SUPPORT]
        if theirs > -2:
            back += their_usual * (theirs - _OUT_OF_STEP * their_usual)
            support -= scratch[i, _IS_WITNESS] * theirs
            usual_support -= scratch[i, _IS_WITNESS] * their_usual
        # A lone witness cannot convict, but it can clear.
        trust = (
            min(max(support / usual_support, 0.0), 1.0)
            if usual_support > 1e-9
            else 1.0 * (state == at.OPEN)
        )
        found, expected = found + trust * ours, expected + trust * trust * our_usual
        belief, squares = belief + trust, squares + trust * trust
        forth += our_usual * (ours - _OUT_OF_STEP * our_usual)
        peers, total = peers + 1, total + ours
        # Near-copies may break together, so one barely vouches for the other.
        alike = sums.pairs[at.ALIKE, mine, unsigned(slots[j])]
        say = 1 + _LEAST_DIFFERENCE - alike * alike
        kept, usual_kept = kept + say * ours, usual_kept + say * our_usual
        # A witness stands for the suspect as far as they usually agree, so that a ranker which
        # loses its closest peer is not held against strangers who have lost nothing.
        say *= our_usual / (1 + usual_support)
        jury, usual_jury = jury + say * support, usual_jury + say * usual_support
    if peers == 0:
        return False
    _add_faded(row, at.SHORT_COUNT, total / peers, _SHORT)
    row[at.AGREEMENT] = _moved(row[at.AGREEMENT], total / peers, row[at.SHORT_COUNT], _RECENT / 2)
    pair_state = row[at.PAIR + at.STATE]
    if state == pair_state == at.WELL:
        _add_faded(row, at.LONG_COUNT, total / peers, _LONG)
    is_due = (state == at.NEVER_AGREED or pair_state == at.NEVER_AGREED) and agrees_lately(row)
    if state == at.WELL and min(usual_kept, usual_jury) > 1e-9:
        shortfall = min(max(jury / usual_jury - kept / usual_kept, -2.0), 2.0)
        _add_faded(row, at.GAP_COUNT, shortfall, _LONG)
        _add_faded(row, at.RUN_GAP_COUNT, shortfall, _LONG if row[at.ORDER + at.RUN] else 1.0)
    if expected > 0 and squares > _CREDIBLE * belief:
        is_due |= weigh(row, at.ORDER, found < _OUT_OF_STEP * expected, True, time) > BAR
    if (peers == 1 and state == at.WELL) or pair_state == at.OPEN:
        is_due |= weigh(row, at.PAIR, min(forth, back) < 0, True, time) > BAR
    return is_due and row[at.LISTED] >= ESTABLISHED


@inlined
def _compare(
    buffers: Buffers, first: int, i: int, slots: Indexes, overlap: Floats, order: Floats, sums: Sums
) -> bool:
    """Update what is known of list i's ranker together with each of the others."""
    count, mine, own, pairs = len(slots), unsigned(slots[i]), sums.own, sums.pairs
    ours = buffers.lists[first + i]
    is_compared = overlaps = False
    for j in range(count):
        theirs, other, shared = buffers.lists[first + j], unsigned(slots[j]), overlap[i * count + j]
        length = min(ours.end - ours.start, theirs.end - theirs.start)
        if j == i or length == 0:
            continue
        is_compared, overlaps = True, overlaps or shared > 0
        pairs[at.MET, mine, other] = met = pairs[at.MET, mine, other] + 1
        pairs[at.ALIKE, mine, other] = _moved(pairs[at.ALIKE, mine, other], shared, met, _SHORT)
        agreed = order[i * count + j]
        unwell = own[mine, at.ORDER + at.STATE] + own[other, at.ORDER + at.STATE]
        if unwell + own[mine, at.PAIR + at.STATE] == at.WELL and agreed > -2:
            pairs[at.USUAL, mine, other] = _moved(pairs[at.USUAL, mine, other], agreed, met, _LONG)
        if j < i and length >= 3:
            same = (
                _sameness(buffers.item, ours.start, theirs.start, length)
                if shared > _COPY_OVERLAP
                else 0.0
            )
            before = pairs[at.SAME, mine, other]
            pairs[at.SAME, mine, other] = before + (same - before) / _RECENT
    closest = 0.0
    for slot in range(len(own)):
        closest = max(closest, pairs[at.SAME, mine, unsigned(slot)])
    is_due = closest < COPY_UNTIL if own[mine, at.IS_COPY] else closest > COPY_FROM
    own[mine, at.COMPARED] += is_compared
    own[mine, at.OVERLAPS] += overlaps
    is_unmatched = own[mine, at.ORDER + at.STATE] == at.NEVER_MATCHED
    return is_due or (is_unmatched and own[mine, at.OVERLAPS] >= SIGNS_OF_LIFE)


@Kernel
def observe(
    buffers: Buffers,
    first: int,
    done: int,
    slots: Indexes,
    times: Floats,
    agreement: Agreement,
    sums: Sums,
    scratch: Matrix,
) -> int:
    """Go on after `done` requests, until they end or a review is due. Returns how many are done."""
    own, totals, cell = sums.own, sums.totals, 0
    for position in range(len(times)):
        request, time = buffers.requests[first + position], times[position]
        count = request.end_list - request.first_list
        cell += count * count
        if position < done:
            continue
        offset = request.first_list - buffers.requests[first].first_list
        present = slots[offset : offset + count]
        overlap = agreement.overlap[cell - count * count : cell]
        order = agreement.order[cell - count * count : cell]
        totals[at.COUNT] += 1
        answers = witnesses = 0
        for i in range(count):
            given, row = buffers.lists[request.first_list + i], own[unsigned(present[i])]
            length = given.end - given.start
            if row[at.FIRST_COUNT] == 0:
                row[at.FIRST_COUNT], row[at.FIRST_TIME] = totals[at.COUNT], time
            if given.latency >= 0:
                row[at.TIMED] += 1
                row[at.LATENCY] = _moved(row[at.LATENCY], given.latency, row[at.TIMED], _RECENT)
            if length:
                row[at.ANSWERS] += 1
                row[at.LENGTH] = _moved(row[at.LENGTH], 1.0 * length, row[at.ANSWERS], _RECENT)
            scratch[present[i], _OUTCOME] = (
                _ANSWERED if length else _FAILED if given.failed else _EMPTY
            )
            scratch[i, _IS_WITNESS] = is_witness = (
                length > 0 and row[at.ORDER + at.STATE] == at.WELL
            )
            answers, witnesses = answers + (length > 0), witnesses + is_witness
        if witnesses == 0:
            # Suspects must be able to clear one another.
            for i in range(count):
                scratch[i, _IS_WITNESS] = scratch[present[i], _OUTCOME] == _ANSWERED
        is_due = _take_attendance(sums, scratch, answers > 0, time)
        for i in range(count):
            support = usual = 0.0
            for j in range(count):
                if j != i and scratch[j, _IS_WITNESS] and order[i * count + j] > -2:
                    support += order[i * count + j]
                    usual += max(
                        sums.pairs[at.USUAL, unsigned(present[i]), unsigned(present[j])], 0.0
                    )
            scratch[i, _SUPPORT], scratch[i, _USUAL_SUPPORT] = support, usual
        for i in range(count):
            is_due |= _judge(i, present, order, sums, scratch, time)
        for i in range(count):
            is_due |= _compare(buffers, request.first_list, i, present, overlap, order, sums)
        if is_due:
            totals[at.DUE] = totals[at.COUNT]
        if totals[at.DUE] == totals[at.COUNT]:
            return position + 1
    return len(times)
