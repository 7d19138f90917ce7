"""Which models are worth training in full, from short trials that change one thing at a time."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxwm.auto.kinds import with_a_kind_held_out
from jaxwm.auto.trials import Candidate, Trial, Trials
from jaxwm.backend.devices import in_any_process
from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Geometry
from jaxwm.families import latent
from jaxwm.families.latent.free_runs import FreeRuns
from jaxwm.families.latent.learner import LatentSizes
from jaxwm.families.latent.start import Survey, survey, unread_of
from jaxwm.progress import Progress
from jaxwm.training.families import recipe_for
from jaxwm.training.recipes import Phase

USUAL_MINUTES = 5.0
CLEARLY = 1.25  # times lower an error, before history or freedom is accepted
# Inside the training area a level always helps a little, and outside it then does great harm.
_LEVELS_MATTER = 2.5
# A family whose trial is within this of the other's is trained in full, where the MLP gains most.
_LATENT_IN_REACH, _MLP_IN_REACH = 1.5, 4.0
_TRIAL = Phase(50, 32, 1e-2, updates=1200)
_DECAYS = 0.03, 0.3, 1.5
_WIDTHS = 16, 40
_INDISPENSABLE = 3.0  # times lower a linear model's error; less may be a nonlinearity in disguise
_FEW_TRANSITIONS = 2500  # their tenth is too short to choose between models by
_LONGER = 150, 500, 1500  # steps; all but the first get a last phase with such windows
_LONG_STEPS = 300_000  # that phase's updates times its horizon


class Plan(NamedTuple):
    finalists: list[Candidate]  # after the linear model, which is always trained
    reasons: list[str]


def make_plan(
    dataset: Dataset,
    recipe: str,
    history: int | None,
    seed: int,
    minutes: float,
    progress: Progress,
) -> Plan:
    """Trials take at most about half of the `minutes`, and the finalists are sized for the rest."""
    deadline, unread = time.monotonic() + 60 * minutes, unread_of(dataset)
    found = survey(dataset, history, unread)
    suits_mlp = not _needs_history(found)
    if recipe == "quick":
        quick = replace(latent.QUICK, network=LatentSizes(members=1))
        finalists = [Candidate("latent", quick, history)]
        if suits_mlp:
            finalists.append(Candidate("mlp", recipe_for("mlp", "quick"), 1))
        return Plan(finalists, ["The quick recipe tries no sizes, and trains briefly."])
    if dataset.train.transitions < _FEW_TRANSITIONS:
        why = "The data is too short to choose sizes on, so restrained models are averaged."
        return Plan([_for_little_data(history, minutes)], [why])

    shifted, reasons = with_a_kind_held_out(dataset), []
    if shifted:
        reasons.append(
            "The episodes fall into kinds, so sizes were tried on a kind that was left out "
            f"({shifted.val.episodes} episodes), as new motion would be."
        )
    context = max(fit.context for fit in survey(shifted or dataset, history, unread).fits)
    long = _long_horizon(found)
    trials = Trials(shifted or dataset, context, 10 * long, seed, progress)

    def attempt(label: str, candidate: Candidate) -> Trial | None:
        late = in_any_process(deadline - time.monotonic() < 30 * minutes)
        if late:
            reasons.append(f"There was no time to try {label}.")
        return None if late else trials.run(label, candidate)

    def challenged(
        best: Trial, label: str, candidate: Candidate, margin: float, with_drift: bool = True
    ) -> Trial:
        """`best`, unless the candidate's error is `margin` times lower."""
        if (other := attempt(label, candidate)) is None:
            return best
        ratio = other.against(best, with_drift)
        taken = ratio * margin < 1
        verdict = "taken" if taken else "not taken"
        reasons.append(f"{label.capitalize()}: {_in_words(ratio)}, so {verdict}.")
        return other if taken else best

    phase = replace(_TRIAL, horizon=100, batch=16) if long > _LONGER[0] else _TRIAL
    # Where a few manoeuvres repeat, restraint is the rule and freedom has to prove itself.
    decays, margin = (_DECAYS[::-1], CLEARLY) if shifted else (_DECAYS, 1 / 1.05)
    sizes = LatentSizes(_WIDTHS[0], members=1, unread=unread)
    first = replace(latent.ROLLOUT, phases=(phase,), weight_decay=decays[0], network=sizes)
    best = trials.run("a latent model", Candidate("latent", first, history))
    if context > 1:
        # Only as much hidden state as the linear models cannot do without.
        least = found.simplest(_INDISPENSABLE)
        lean = replace(best.candidate, history=least.context)
        if least.order:
            label = f"{least.context} rows and a hidden state of {least.order}"
            best = challenged(best, label, _sized(lean, hidden=least.order), 1 / CLEARLY)
        else:  # history only helps at the start of a run, so it is judged there
            best = challenged(best, "no history", lean, 1 / 1.1, with_drift=False)
    for decay in decays[1:]:
        before, other = best, _decayed(best.candidate, decay)
        if (best := challenged(best, f"a weight decay of {decay}", other, margin)) is before:
            break
    if best.candidate.recipe.weight_decay == _DECAYS[0]:
        best = challenged(best, "a wider network", _sized(best.candidate, width=_WIDTHS[1]), 1.1)
    if unread and not suits_mlp:  # otherwise the MLP's trial shows what the levels are worth
        best = challenged(
            best, "reading every level", _sized(best.candidate, unread=()), _LEVELS_MATTER
        )

    finalists = [_in_full(best, long, deadline - time.monotonic(), minutes)]
    if suits_mlp:
        mlp = trials.run("the MLP", Candidate("mlp", recipe_for("mlp", "quick"), 1))
        ratio = mlp.against(best)
        reasons.append(f"The MLP: {_in_words(ratio)}.")
        handicap = mlp_handicap(dataset)
        if not ratio * (handicap if handicap > 1 else 1 / _MLP_IN_REACH) > 1:
            full = recipe_for("mlp", "rollout").scaled(minutes / USUAL_MINUTES)
            also_latent = ratio * _LATENT_IN_REACH > 1
            finalists = [Candidate("mlp", full, 1), *(finalists if also_latent else ())]
    return Plan(finalists, reasons)


def mlp_handicap(dataset: Dataset) -> float:
    """How many times lower its error has to be, since it reads every level and wraps no angle."""
    is_plain = dataset.schema.geometry == Geometry() and not unread_of(dataset)
    return 1.0 if is_plain else _LEVELS_MATTER


def _needs_history(found: Survey) -> bool:
    """Whether even a linear model shows that one row is not the whole state."""
    pairs = list(zip(found.fits, found.scores, strict=True))
    return min(score for fit, score in pairs if fit.context == 1) > _INDISPENSABLE * min(
        found.scores
    )


def _for_little_data(history: int | None, minutes: float) -> Candidate:
    members = int(np.clip(round(8 * minutes / USUAL_MINUTES), 1, 32))
    sizes = LatentSizes(members=members, noise=0.2)
    phases = (Phase(100, 8, 1e-2, updates=1000),)
    return Candidate(
        "latent", replace(latent.ROLLOUT, phases=phases, weight_decay=0.5, network=sizes), history
    )


def _in_full(trial: Trial, horizon: int, seconds: float, minutes: float) -> Candidate:
    """The trial's model with more updates and members, as far as the `seconds` left allow."""
    [main], share = latent.ROLLOUT.phases, minutes / USUAL_MINUTES
    [tried] = trial.candidate.recipe.phases
    phases = [replace(tried, updates=round(main.updates * max(0.3, share)), validations=2)]
    if horizon > _LONGER[0]:
        phases.append(
            Phase(
                horizon,
                8,
                3e-3,
                updates=round(_LONG_STEPS * max(0.3, share) / horizon),
                validations=2,
            )
        )
    member = trial.pace * sum(phase.updates * phase.horizon for phase in phases) / tried.horizon
    members = LatentSizes.members
    while members > 1 and in_any_process(members * member > 0.8 * seconds):
        members -= 1
    recipe = replace(trial.candidate.recipe, phases=tuple(phases))
    return _sized(replace(trial.candidate, recipe=recipe), members=members)


def _long_horizon(found: Survey) -> int:
    """How long the linear model's error goes on growing while it is still useful; 0 if briefly."""
    fit = found.simplest(1.1)
    runs = FreeRuns.of(found.log, fit.context, _LONGER[-1])
    errors = runs.errors(fit.params, fit.context)
    usual, horizon = _TRIAL.horizon, 0
    for steps in (n for n in _LONGER if n <= len(errors)):
        now, before = (
            np.sqrt(np.square(errors[:n]).mean(axis=0)) for n in (steps, horizon or usual)
        )
        useful = now < 0.5 * np.sqrt(np.square(runs.still[:steps]).mean(axis=0))
        if (useful & (now > 1.3 * before)).mean() < 0.5:
            break
        horizon = steps
    return horizon


def _sizes(candidate: Candidate) -> LatentSizes:
    assert isinstance(candidate.recipe.network, LatentSizes)
    return candidate.recipe.network


def _sized(candidate: Candidate, **changes: Any) -> Candidate:
    network = replace(_sizes(candidate), **changes)
    return replace(candidate, recipe=replace(candidate.recipe, network=network))


def _decayed(candidate: Candidate, decay: float) -> Candidate:
    return replace(candidate, recipe=replace(candidate.recipe, weight_decay=decay))


def _in_words(ratio: float) -> str:
    return f"{ratio:.3g} times the error in a short trial"
