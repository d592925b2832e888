"""The order in which candidates are tried. Most of them could not win, so a few dozen stand for hundreds.

1. A few unlike families climb a ladder of K, each for as long as they gain. Traits follow, if one class with
   them does about as well as two without.
2. The leader tries every change of family at its own K, and the best few families try other K on either side.
   Skewed components join where third moments say that they could win.
3. Stage 2 is repeated until the leader stays, even when it is searched for thoroughly.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesmix.fitting.screening import finalists, skewness
from bayesmix.fitting.screening.candidates import N_FACTORS, SHARED_FACTORS, SKEWED, Candidate
from bayesmix.fitting.screening.trials import DECISIVE, FAR, NONE_SHARED, Screener, Trial
from bayesmix.runtime import Progress

_RUNG = 1.4  # the ratio of one K of the ladder to the last, so that the whole ladder costs a few times its top
_ALWAYS_TRIED = 8  # K, by the tightest families, since many clusters may gain nothing until nearly all are there
_PATIENCE = 2  # rungs in a row without a gain
_FORESIGHT = 4  # steps, over which a pace is projected
_N_FOLLOWED = 3  # families
_MAX_TRIALS = 200
_EXPECTED_TRIALS = 40
_LIGHTER = {"StudentT": "Gaussian", "SkewT": "SkewNormal"}


def screen(screener: Screener, ks: Sequence[int], progress: Progress) -> None:
    """Fill `screener.trials`. `ks` is sorted."""
    menu, trials, passed_over, searched = screener.menu, screener.trials, set[Candidate](), set[Candidate]()

    def attempt(wanted: Candidate) -> float:
        """Its BIC, which is infinite if it is not sound."""
        for candidate in menu.suitable([wanted]):
            if candidate not in trials and candidate not in passed_over and len(trials) < _MAX_TRIALS:
                screener.score(candidate, partial(_could_win, screener, candidate))
                passed_over.add(candidate)
                progress.extend(len(trials) > _EXPECTED_TRIALS)
                progress.advance()
            if candidate in trials and not trials[candidate].fault:
                return trials[candidate].bic
        return np.inf

    progress.stage("Screening models", _EXPECTED_TRIALS)
    anchors = menu.anchors(max(ks[0], 2))
    # How many shared factors is first settled at the least K, where fits are quick.
    climbers = [
        _descend(screener, one._replace(k=ks[0]), ks[:1], attempt) if one.form == SHARED_FACTORS else one
        for one in anchors
    ]
    _climb(screener, climbers, ks, attempt)
    _try_traits(screener, ks, attempt)
    n_done = 0
    while n_done < (n_done := len(trials) + len(searched)):
        for followed in _families(screener)[:_N_FOLLOWED]:
            untried = followed.tails not in SKEWED and followed.kind not in {anchor.kind for anchor in anchors}
            if untried or trials[followed].bic < _least(screener) + screener.margin(FAR):
                _descend(screener, followed, ks, attempt)
        n_factors = next((one.n_factors for one in screener.ranking() if one.n_factors), N_FACTORS[0])
        for leader in _leaders(screener):
            for variant in menu.variants(leader, n_factors):
                attempt(variant)
        skewed = skewness.worth_trying(screener, _least(screener))
        if skewed and attempt(skewed) < attempt(skewed._replace(tails="Gaussian")):
            attempt(skewed._replace(tails="SkewT"))
        for contender in _families(screener)[:_N_FOLLOWED]:
            if contender not in searched and trials[contender].bic < _least(screener) + screener.margin(FAR):
                searched.add(contender)
                _pass_on(screener, contender, screener.search_again(contender, thorough=True) > DECISIVE / 2)
        if (choice := finalists.preferred(screener)) and choice.given is None and not choice.n_factors:
            heavier = "SkewT" if choice.tails in SKEWED else "StudentT"
            attempt(choice._replace(tails=heavier))  # or the check of its tails could reject it for this one


def _climb(
    screener: Screener, anchors: list[Candidate], ks: Sequence[int], attempt: Callable[[Candidate], float]
) -> None:
    """Up the ladder side by side. Each goes on while it gains, at a pace that could bring it level with the leader."""
    best, n_failed = dict.fromkeys(anchors, np.inf), dict.fromkeys(anchors, 0)
    for k in _ladder(ks):
        found = {anchor: attempt(anchor._replace(k=k)) for anchor in best}
        for anchor, bic in found.items():
            n_failed[anchor] = 0 if bic < best[anchor] else n_failed[anchor] + 1
            too_slow, best[anchor] = _too_slow(screener, best[anchor], bic), min(best[anchor], bic)
            patient = not anchor.traits and (anchor == anchors[0] or (anchor.form == "EEE" and screener.menu.narrow))
            if (n_failed[anchor] >= _PATIENCE or too_slow) and (k >= _ALWAYS_TRIED or not patient):
                del best[anchor]
        if not best:
            return


def _try_traits(screener: Screener, ks: Sequence[int], attempt: Callable[[Candidate], float]) -> None:
    """Classes may only be slices of a trait. One class with a trait is quick to fit, and shows if they could be."""
    if not (ranking := screener.ranking()) or ranking[0].k == ks[0]:
        return
    leader = ranking[0]
    if options := screener.menu.with_traits(ks[0], leader):
        best = min(options, key=attempt)
        # Where it can't do the work of one more class, the classes are real.
        rivals = (screener.trials[one].bic for one in ranking if one.k <= ks[0] + 1)
        if attempt(best) < min(rivals, default=np.inf) + screener.margin(FAR):
            _climb(screener, [best], ks, attempt)


def better_beyond(screener: Screener, top: Candidate) -> tuple[int, float] | None:
    """A K a little above that of `top` at which its family has a decisively lower BIC, and by how much."""
    beyond = replace(screener, trials=dict(screener.trials))
    for k in _ladder(range(top.k, 2 * top.k + 2))[1:]:
        beyond.score(top._replace(k=k), lambda _: True)
        trial = beyond.trials[top._replace(k=k)]
        if not trial.fault and (gain := screener.trials[top].bic - trial.bic) > screener.margin(DECISIVE):
            return k, gain
    return None


def _pass_on(screener: Screener, leader: Candidate, improved: bool) -> None:
    """Its partition may serve the best other families at this K, and if it is new, its own at K - 1 and K + 1."""
    alike = [one for one in screener.ranking() if one.k == leader.k][: 1 + _N_FOLLOWED]
    beside = [one for one in screener.trials if improved and one.kind == leader.kind and abs(one.k - leader.k) == 1]
    for other in *(one for one in alike if not screener.agree(one, leader)), *beside:
        if screener.trials[other].solution is not None:
            screener.search_again(other, thorough=False)


def _least(screener: Screener) -> float:
    """The leader's BIC."""
    return min((screener.trials[one].bic for one in screener.ranking()), default=np.inf)


def _ladder(ks: Sequence[int]) -> list[int]:
    rungs = [ks[0]]
    for k in ks[1:]:
        if k >= round(_RUNG * rungs[-1]) or k == ks[-1]:
            rungs.append(k)
    return rungs


def _families(screener: Screener) -> list[Candidate]:
    """The best candidate of each family, best first. A t that doesn't beat its Gaussian is only that Gaussian again."""
    best: dict[Candidate, Candidate] = {}
    for candidate in screener.ranking():
        family = candidate.kind._replace(n_factors=0)
        if family._replace(tails=_LIGHTER.get(candidate.tails, "")) not in best:
            best.setdefault(family, candidate)
    return list(best.values())


def _leaders(screener: Screener) -> list[Candidate]:
    """The models to change. A freer form needs fewer components and a tighter more, so each one's best K counts."""
    ranking = screener.ranking() or list(screener.trials)
    several = [candidate for candidate in ranking if candidate.k > 1]  # at K = 1, most changes are none
    freest = [several[0]._replace(k=one.k) for one in several if one.form == "VVV" and one.k < several[0].k]
    tightest = [one for one in several if one.form == "EEE" and screener.menu.narrow][:1]
    return list(
        dict.fromkeys([ranking[0], *several[:1], *freest[:1], *(one for one in tightest if one.k > several[0].k)])
    )


def _descend(
    screener: Screener, candidate: Candidate, ks: Sequence[int], attempt: Callable[[Candidate], float]
) -> Candidate:
    """Step to another K or number of factors while that lowers BIC, at a pace that could win.

    Steps in K begin at half the gap that the ladder left. They double while they gain, and are halved when they fail.
    """
    gaps = [abs(other.k - candidate.k) for other in screener.trials if other.k != candidate.k]
    stride, n_gains = max(min(gaps, default=1) // 2, 1), 0
    while stride:
        best = min([candidate, *_neighbours(candidate, ks, stride)], key=attempt)
        if best != candidate and _too_slow(screener, attempt(candidate), attempt(best)):
            return best
        n_gains = n_gains + 1 if best.k != candidate.k else 0
        candidate, stride = best, stride // 2 if best == candidate else stride * (2 if n_gains > 1 else 1)
    return candidate


def _too_slow(screener: Screener, before: float, after: float) -> bool:
    """Whether a few more such steps in BIC would still leave it out of the leader's sight."""
    if not np.isfinite(before):
        return False
    return min(before, after) - _FORESIGHT * max(before - after, 0) > _least(screener) + screener.margin(FAR)


def _neighbours(candidate: Candidate, ks: Sequence[int], stride: int) -> Iterator[Candidate]:
    def beside(value: int, values: Sequence[int], step: int) -> list[int]:
        place = bisect.bisect_left(values, value)
        return [values[max(place - step, 0)], values[min(place + step, len(values) - 1)]]

    yield from (candidate._replace(k=k) for k in beside(candidate.k, ks, stride))
    if candidate.n_factors:
        yield from (candidate._replace(n_factors=size) for size in beside(candidate.n_factors, N_FACTORS, 1))


def _could_win(screener: Screener, candidate: Candidate, penalty: float) -> bool:
    """False if a freer form with the same K fits so badly that this one, which can't fit better, must trail far."""
    ranking, trials, anchored = screener.ranking(), screener.trials, candidate in screener.menu.anchors(candidate.k)
    if candidate.shrink:
        return _worth_shrinking(screener, candidate, anchored)
    if candidate.n_factors or anchored:
        return True
    bounds = [
        trials[other].log_likelihood
        for other in ranking
        if other._replace(form=candidate.form) == candidate and _contains(other.form, candidate.form)
    ]
    return not bounds or penalty - 2 * min(bounds) < _least(screener) + screener.margin(DECISIVE)


def _worth_shrinking(screener: Screener, candidate: Candidate, anchored: bool) -> bool:
    """At best it fits as the unshrunk model does, with the parameters of one component. Each costs a trace."""
    trials, in_sight = screener.trials, _least(screener) + screener.margin(FAR)
    plain = trials.get(Candidate(candidate.k), Trial())
    if plain.fault or any(one.k <= candidate.k and trial.fault == NONE_SHARED for one, trial in trials.items()):
        return False
    if not anchored:
        return any(trials[one].bic < in_sight for one in screener.ranking() if one.shrink or one.form.endswith("I"))
    return not (plain.bic + 2 * plain.log_likelihood) / candidate.k - 2 * plain.log_likelihood > in_sight


def _contains(freer: str, form: str) -> bool:
    return all("IEV".index(a) >= "IEV".index(b) for a, b in zip(freer, form, strict=True))
