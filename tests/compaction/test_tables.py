"""The policy, the budgets and the parts of the working set, each by a table and with no server."""

import pytest

from pleat.compaction import budget
from pleat.compaction.budget import Budget
from pleat.compaction.policy import Policy
from pleat.compaction.working_set import passages
from pleat.config.schema import ContextCompact
from pleat.context import lines
from pleat.context.journal import Journal
from pleat.transcript.events import Call, Prices, ReadySummary, Reply, Result, Setup, User
from pleat_tools.shell.outcomes import find_last_outcome
from pleat_tools.support.values import Output


def context_of(
    steps,
    size,
    window=128_000,
    free=False,
    prices=None,
    answers=0,
    has_summary=False,
    ends_in_a_commit=False,
    **options,
):
    settings, journal = ContextCompact(**options), Journal()
    journal.clock = lambda: 0
    journal.record(
        Setup(model="m", system_tokens=1000, prices=prices, **budget.derive_sizes(window, 4096, settings, free))
    )
    journal.record(User(text="Go.", tokens=5))
    for _ in range(answers):
        journal.record(Reply(text="An answer.", tokens=1000))
        journal.record(User(text="More.", tokens=5))
    for n in range(steps):
        journal.record(Reply(calls=(Call(id=str(n), name="tool", arguments="{}"),), tokens=10))
        commits = ("1a2b3c4 Add tax",) * (ends_in_a_commit and n == steps - 1)
        journal.record(Result(call_id=str(n), output=Output(text="line\n" * size, commits=commits), tokens=size))
    if has_summary:
        journal.record(ReadySummary(text="Work went on.", through=9))
    return journal.context, settings


FREE_CACHE = Prices(input=1, cached=0, written=1, output=1)


@pytest.mark.parametrize(
    ("situation", "now", "move"),
    [
        (dict(steps=20, size=1000), 0, "wait"),
        (dict(steps=60, size=1000), 0, "fold"),
        (dict(steps=60, size=1000, prices=FREE_CACHE), 0, "wait"),
        (dict(steps=60, size=1000, prices=FREE_CACHE), 7200, "fold"),
        (dict(steps=40, size=2000, prices=FREE_CACHE), 0, "fold"),
        (dict(steps=55, size=2000, free=True), 0, "wait"),
        (dict(steps=25, size=1000, window=32_000), 0, "wait"),
        (dict(steps=28, size=1000, window=32_000), 0, "fold"),
        (dict(steps=20, size=1000, window=32_000, thresholds={"tool_result_clear": 0.55}), 0, "fold"),
        (dict(steps=55, size=1000, answers=20), 0, "fold"),
        (dict(steps=55, size=1000, answers=20, has_summary=True), 0, "summarise"),
        (dict(steps=22, size=1800), 0, "wait"),
        (dict(steps=22, size=1800, ends_in_a_commit=True), 0, "fold"),
        (dict(steps=1, size=10, answers=40), 0, "prepare"),
        (dict(steps=4, size=500, keep_recent_tool_results=3), 0, "fold"),
        (dict(steps=3, size=500, keep_recent_tool_results=3), 0, "wait"),
        (dict(steps=9, size=1000, threshold_tokens=8000), 0, "summarise"),
        (dict(steps=2, size=300, threshold_tokens=100), 0, "wait"),
    ],
)
def test_the_policy(situation, now, move):
    context, settings = context_of(**situation)
    assert [Policy(context, settings).decide(now) for _ in range(2)] == [move, move]


@pytest.mark.parametrize(
    ("window", "free", "thresholds", "expected"),
    [
        (32_000, False, {}, (27_904, 27_904, 27_904)),
        (128_000, False, {}, (70_400, 108_800, 121_600)),
        (128_000, True, {}, (121_600, 121_600, 121_600)),
        (32_000, True, {"tool_result_clear": 0.5, "semantic_compact": 0.6, "hard_stop": 0.7}, (16_000, 19_200, 22_400)),
    ],
)
def test_thresholds_follow_the_window_unless_they_are_set(window, free, thresholds, expected):
    context, settings = context_of(0, 0, window, free, thresholds=thresholds)
    assert budget.find_limits(context.setup, settings) == budget.Limits(*expected)


@pytest.mark.parametrize("window", [4096, 8000, 32_000, 128_000, 1_000_000])
def test_the_budgets_fit_the_room(window):
    sizes = Budget.of(*context_of(0, 0, window))
    assert sizes.working_set < sizes.after_fold < sizes.room < window
    assert sizes.user_messages + sizes.skills + sizes.plan + sizes.summary + sizes.lists < sizes.room


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("    async def total(self, cart):", True),
        ("func (c *Cart) Total() int {", True),
        ("export const total = (cart) => {", True),
        ("pub(crate) fn total(cart: &Cart) -> u32 {", True),
        ("  public static int total(Cart cart) {", True),
        ("type Cart struct {", True),
        ("    if (cart.empty()) {", False),
        ("    total = compute(cart)", False),
        ("    type = cart.kind", False),
    ],
)
def test_what_a_definition_looks_like(line, expected):
    assert passages.is_definition(line) is expected


def test_a_passage_is_a_whole_definition_with_its_decorators():
    text = "import os\n\n@cached\ndef one():\n    pass\n\ndef two():\n    pass"
    assert passages.split(text) == ((0, 2, None), (2, 6, 3), (6, 8, 6))


@pytest.mark.parametrize(
    "printed", ["    total = a + b", "12:    total = a + b", "src/a.py-12-  total = a + b", "   12\ttotal = a + b"]
)
def test_a_line_is_known_whichever_tool_printed_it(printed):
    assert lines.strip_lines(printed) == ("total = a + b",)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("..F\n1 failed, 2437 passed in 82.91s", "1 failed, 2437 passed"),
        ("Ran 3 tests in 0.1s\n\nOK", "OK"),
        ("test result: ok. 12 passed; 0 failed; 0 ignored", "test result: ok. 12 passed; 0 failed"),
        ("added 61 packages in 2s", "added 61 packages"),
        ("total 8\nREADME.md", ""),
    ],
)
def test_a_commands_outcome(printed, expected):
    assert find_last_outcome(printed) == expected
