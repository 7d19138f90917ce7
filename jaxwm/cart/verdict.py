"""Did planning help? Successes decide, and cost only separates equal numbers of them."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxwm.cart.results import Episode, Result

COST_MARGIN = 0.02  # a smaller saving does not pay for a model


class Tally(NamedTuple):
    cases: int
    successes: int
    cost: float  # mean; infinite if any case stopped early
    model_calls: float  # mean

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Tally":
        cases = len(episodes)
        cost = sum(float("inf") if e.cost is None else e.cost for e in episodes) / cases
        calls = sum(episode.model_calls for episode in episodes) / cases
        return cls(cases, sum(episode.success for episode in episodes), cost, calls)


class Verdict(NamedTuple):
    planning_helps: bool
    text: str


def verdict(result: Result) -> Verdict:
    return judge(Tally.of(result.of("planner")), Tally.of(result.of("feedback")))


def judge(planner: Tally, feedback: Tally) -> Verdict:
    counts = (
        f"the planner succeeded in {planner.successes} of {planner.cases} cases and "
        f"feedback in {feedback.successes}"
    )
    if planner.successes > feedback.successes:
        return Verdict(True, f"Planning helps: {counts}.")
    if planner.successes < feedback.successes:
        return Verdict(False, f"Reject planning: {counts}.")
    if planner.successes == 0:
        return Verdict(False, "Neither controller succeeds in any case, whatever its cost.")
    costs = f"at a mean cost of {planner.cost:.3f} against {feedback.cost:.3f}"
    if planner.cost < (1 - COST_MARGIN) * feedback.cost:
        return Verdict(True, f"Planning helps on cost alone: {counts}, {costs}.")
    calls = f"Its {planner.model_calls:,.0f} model calls per case buy nothing here."
    return Verdict(False, f"Planning is not worth it: {counts}, {costs}. {calls}")
