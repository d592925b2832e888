"""The order in which candidates are tried. Most of them could not win, so a few dozen stand for hundreds.

1. A few unlike families climb a ladder of K, for as long as they gain.
2. The leader tries every change of family at its own K, and the best few families try the next K on either side.
3. Stage 2 is repeated until the leader stays.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from bayesmix.fitting.screening.candidates import N_FACTORS, Candidate
from bayesmix.fitting.screening.trials import Screener
from bayesmix.runtime import Progress

_RUNG = 1.4  # the ratio of one K of the ladder to the last
_PATIENCE = 2  # rungs in a row without a gain
_N_FOLLOWED = 3  # families
_DECISIVE = 10.0  # in BIC (Kass and Raftery 1995)
_SLIGHT = 6.0  # below this, they don't call the evidence strong
_FAR = 50.0  # in BIC: a family that trails by more on every rung won't win between two
_MAX_TRIALS = 150
_EXPECTED_TRIALS = 40
_MAX_FINALISTS = 3
_REACH, _LEAST_ERROR = 3.0, 2.0  # standard errors, and nats: a little beyond the margin within which LOO prefers less


def screen(screener: Screener, ks: Sequence[int], progress: Progress) -> None:
    """Fill `screener.trials`. `ks` is sorted."""
    menu, trials, passed_over = screener.menu, screener.trials, set[Candidate]()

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

    def climb(anchor: Candidate) -> None:
        """Up the ladder, for as long as the family gains, and at a pace that could bring it level with the leader."""
        best, n_failed, rungs = np.inf, 0, _ladder(ks)
        for n_done, k in enumerate(rungs, 1):
            bic = attempt(anchor._replace(k=k))
            n_failed = 0 if bic < best else n_failed + 1
            gain, best = max(best - bic, 0) if np.isfinite(bic) else 0, min(best, bic)
            if n_failed >= _PATIENCE or (
                gain < np.inf and best - gain * (len(rungs) - n_done) > _least(screener) + screener.margin(_FAR)
            ):
                return

    progress.stage("Screening models", _EXPECTED_TRIALS)
    first, *others = menu.anchors(max(ks[0], 2))
    for k in _ladder(ks):  # to the top, since many clusters may gain nothing until nearly all are there
        attempt(first._replace(k=k))
    for anchor in others:
        if anchor.n_factors:  # how many is first settled at the least K, where fits are quick
            anchor = _descend(anchor._replace(k=ks[0]), ks[:1], attempt)
        climb(anchor)
    n_tried = 0
    while n_tried < (n_tried := len(trials)):
        for followed in _families(screener)[:_N_FOLLOWED]:
            untried = followed.kind not in {anchor.kind for anchor in (first, *others)}
            if untried or trials[followed].bic < _least(screener) + screener.margin(_FAR):
                _descend(followed, ks, attempt)
        n_factors = next((one.n_factors for one in screener.ranking() if one.n_factors), N_FACTORS[0])
        for leader in _leaders(screener):
            for variant in menu.variants(leader, n_factors):
                attempt(variant)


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
        if not (candidate.tails == "StudentT" and family._replace(tails="Gaussian") in best):
            best.setdefault(family, candidate)
    return list(best.values())


def _leaders(screener: Screener) -> list[Candidate]:
    """The models to change. A freer form needs fewer components, so the best K of the freest counts too."""
    ranking = screener.ranking() or list(screener.trials)
    several = [candidate for candidate in ranking if candidate.k > 1]  # at K = 1, most changes are none
    freest = [several[0]._replace(k=one.k) for one in several if one.form == "VVV" and one.k < several[0].k]
    return list(dict.fromkeys([ranking[0], *several[:1], *freest[:1]]))


def _descend(candidate: Candidate, ks: Sequence[int], attempt: Callable[[Candidate], float]) -> Candidate:
    """Step to a neighbouring K or number of factors for as long as that lowers BIC."""
    while (best := min([candidate, *_neighbours(candidate, ks)], key=attempt)) != candidate:
        candidate = best
    return candidate


def _neighbours(candidate: Candidate, ks: Sequence[int]) -> Iterator[Candidate]:
    def beside(value: int, values: Sequence[int]) -> list[int]:
        place = values.index(value)
        return [*values[max(place - 1, 0) : place], *values[place + 1 : place + 2]]

    yield from (candidate._replace(k=k) for k in beside(candidate.k, ks))
    if candidate.n_factors:
        yield from (candidate._replace(n_factors=size) for size in beside(candidate.n_factors, N_FACTORS))


def _could_win(screener: Screener, candidate: Candidate, penalty: float) -> bool:
    """False if a freer form with the same K fits so badly that this one, which can't fit better, must trail far."""
    ranking = screener.ranking()
    if candidate.n_factors or candidate.shrink or candidate in screener.menu.anchors(candidate.k):
        return True
    bounds = [
        screener.trials[other].log_likelihood
        for other in ranking
        if other._replace(form=candidate.form) == candidate and _contains(other.form, candidate.form)
    ]
    return not bounds or penalty - 2 * min(bounds) < _least(screener) + screener.margin(_DECISIVE)


def _contains(freer: str, form: str) -> bool:
    return all("IEV".index(a) >= "IEV".index(b) for a, b in zip(freer, form, strict=True))


def finalists(screener: Screener) -> list[Candidate]:
    """The best by BIC, and those that LOO might prefer: a smaller one of lower K, the best by ICL, or a near rival."""
    (leader, *others), trials = screener.ranking(), screener.trials

    def within_reach(other: Candidate) -> bool:
        gap, error = screener.lead(leader, other)
        return gap < _REACH * max(error, _LEAST_ERROR)

    simpler = [one for one in others if one.k < leader.k and trials[one].n_parameters < trials[leader].n_parameters]
    simpler = list(filter(within_reach, simpler))[:1]
    clearest = [one for one in screener.ranking("icl")[:1] if within_reach(one)]
    close = [one for one in others if trials[one].bic < trials[leader].bic + screener.margin(_DECISIVE)]
    # The forms of one K give much the same answer, so each K has one place.
    chosen: dict[int, Candidate] = {}
    for candidate in leader, *simpler, *clearest, *close:
        chosen.setdefault(candidate.k, _simplest_like(candidate, screener))
    # BIC only approximates the priors of these, so one that comes close is worth sampling.
    unlike = [one for one in close if (one.shrink, bool(one.n_factors)) != (leader.shrink, bool(leader.n_factors))]
    return list(dict.fromkeys([*chosen.values(), *unlike[:1]]))[:_MAX_FINALISTS]


def _simplest_like(candidate: Candidate, screener: Screener) -> Candidate:
    """The model with this K and the fewest parameters, among those that BIC can hardly tell from this one."""
    trials = screener.trials
    alike = [one for one in screener.ranking() if one.k == candidate.k]
    alike = [one for one in alike if trials[one].bic < trials[candidate].bic + screener.margin(_SLIGHT)]
    alike = alike[alike.index(candidate) :]
    return min(alike, key=lambda one: trials[one].n_parameters)
