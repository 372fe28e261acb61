from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ulara.controls import override_map
from ulara.controls.override_map import amended, control_of, merged
from ulara.schemas.controls import Control, Frozen
from ulara.schemas.scope import Scope

MUTE, PIN = Control(muted=frozenset("a")), Control(pinned={"b": 0.5})
CANARY = Control(pinned={"b": 0.5}, muted_in=(Scope("a", segment="x=y"), Scope("b", "v2")))
controls = st.sampled_from(
    [
        Control(),
        MUTE,
        PIN,
        CANARY,
        Control("rrf", capped={"a": 0.1}),
        Control(frozen=Frozen({}, 1)),
        replace(PIN, muted=frozenset("b")),
    ]
)


@given(st.lists(controls, min_size=1, max_size=6), st.randoms())
def test_the_last_word_stands_whatever_older_copies_come_back_and_whatever_the_clock(wanted, rng):
    copies = [{}]
    for control in wanted:
        copies.append(amended(copies[-1], "s", control, rng.randrange(100)))
    revisions = [control_of(copy, "s").revision for copy in copies]
    rng.shuffle(copies)
    assert control_of(merged(*copies), "s") == replace(wanted[-1], revision=max(revisions))
    assert revisions == sorted(revisions)


def test_a_decision_made_after_a_wipe_joins_those_that_were_lost():
    whole = merged(amended({}, "s", PIN, 2), amended({}, "s", MUTE, 1))
    assert control_of(whole, "s") == Control(pinned={"b": 0.5}, muted=frozenset("a"), revision=2)


def test_only_the_oldest_withdrawals_are_forgotten(monkeypatch):
    monkeypatch.setattr(override_map, "MOST_WITHDRAWN", 2)
    held = amended({}, "kept", MUTE, 0)
    for now, stream in enumerate("wxyz"):
        held = amended(amended(held, stream, MUTE, now), stream, Control(), now)
    assert held.keys() == {"kept", "y", "z"}
