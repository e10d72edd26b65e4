"""The knob of rewrites: which deserve a whole build, and at which sites, by an engine's profile and by cut-outs."""

from collections.abc import Sequence
from functools import partial

from orchestrator.core.measurements import LayerTime
from orchestrator.graph.rewrites.catalogue import CATALOGUE
from orchestrator.search.bench import Site
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.offers import Offers
from orchestrator.search.speed.knob import LEAST_SHARE, Edit, Offer, time_share

_Sites = dict[str, list[str]]
"""By rewrite."""

_LEAST_SHARE_TO_CUT_OUT = 0.03
_MOST_CUT_OUTS = 8


class RewriteKnob:
    """A `Knob` with one change for each rewrite of the catalogue."""

    def __init__(self, offers: Offers, engines: BuiltEngines) -> None:
        self._offers = offers
        self._engines = engines

    def has_offers(self) -> bool:
        return any(self._offers.sites(name) for name in self._offers.names)

    def offers(self, start: Outcome) -> list[Offer]:
        """A rewrite is likely if it tends to pay on this target, its nodes take time, and its cut-outs do not lose."""
        unused = self._unused_sites(start.candidate)
        shares = {name: self._time_share(start.kernels, name, sites) for name, sites in unused.items()}
        hopes = {name: share * self._offers.savings.of(name) for name, share in shares.items()}
        by_hope = sorted(unused, key=lambda name: hopes[name], reverse=True)
        notable = {name: unused[name] for name in by_hope if shares[name] >= LEAST_SHARE and hopes[name] > 0}
        likely = self._screened_by_cut_outs(start, notable)

        offers = [Offer(name, partial(self._apply, name, sites)) for name, sites in likely.items()]
        for name, sites in unused.items():
            if name not in likely:
                offers.append(Offer(name, partial(self._apply, name, sites), likely=False))
        return offers

    def in_use(self, candidate: Candidate) -> list[str]:
        return [name for name in candidate.rewrites if name in self._offers.names]

    def remove(self, candidate: Candidate, name: str) -> Candidate:
        return self._offers.without(candidate, name)

    def alternatives(self, candidate: Candidate) -> list[Candidate]:
        """The candidate with a rewrite's sites given to the other way of writing them, wherever that is promising."""
        found = []
        for name in self._offers.names:
            rival = CATALOGUE[name].instead_of
            if name in candidate.rewrites or rival is None or rival not in candidate.rewrites:
                continue
            moved = [site for site in candidate.rewrites[rival] if site in self._offers.sites(name)]
            if moved:
                left = candidate.with_sites(rival, [site for site in candidate.rewrites[rival] if site not in moved])
                found.append(self._offers.adding(left, name, moved).named(f"{name} for {rival}"))
        return found

    def narrowings(self, candidate: Candidate) -> list[Edit]:
        """Each takes one kind of site away from a rewrite that has several."""
        edits: list[Edit] = []
        for name in self.in_use(candidate):
            kinds = self._offers.kinds(name, candidate.rewrites[name])
            if len(kinds) > 1:
                edits += [partial(self._without_sites, name, kind) for kind in kinds]
        return edits

    def _apply(self, name: str, sites: Sequence[str], candidate: Candidate) -> Candidate:
        free = self._offers.free_sites(candidate, name)  # Another rewrite may have taken some since the offer.
        return self._offers.adding(candidate, name, [site for site in sites if site in free])

    def _without_sites(self, name: str, sites: Sequence[str], candidate: Candidate) -> Candidate:
        left = [site for site in candidate.rewrites.get(name, ()) if site not in sites]
        return self._offers.adding(candidate, name, left).named(f"{name} at fewer sites")

    def _unused_sites(self, candidate: Candidate) -> _Sites:
        """The free sites of the rewrites that the candidate lacks. Of two rivals, one is left to `alternatives`."""
        found = {}
        for name in sorted(self._offers.names, key=self._offers.savings.rank):
            if name not in candidate.rewrites and (sites := self._offers.free_sites(candidate, name)):
                found[name] = sites
        return {name: sites for name, sites in found.items() if CATALOGUE[name].instead_of not in found}

    def _time_share(self, kernels: Sequence[LayerTime], name: str, sites: Sequence[str]) -> float:
        """The share of the engine's time in kernels that the rewrite would change. 1 where the profile cannot tell."""
        if CATALOGUE[name].whole_graph:
            return LEAST_SHARE if self._offers.worth_a_build(name) else 0
        nodes = set(sites)
        for site in sites:
            nodes.update(self._offers.covered(name, site))
        share = time_share(kernels, nodes)
        return 1 if share is None else share

    def _screened_by_cut_outs(self, start: Outcome, rewrites: _Sites) -> _Sites:
        """Without the kinds of site whose cut-outs lose, and without the rewrites none of whose cut-outs is hopeful."""
        kinds = self._kinds_to_cut_out(start, rewrites)
        verdicts = self._engines.judge_cut_outs(list(kinds))
        # A whole build that takes minutes is risked only for a cut-out that wins.
        hopeful = {"faster"} if self._engines.slow_builds else {"faster", "level"}
        screened = {}
        for name, sites in rewrites.items():
            own_verdicts = {site: verdict for site, verdict in verdicts.items() if site.rewrite == name}
            if own_verdicts and hopeful.isdisjoint(own_verdicts.values()):
                continue
            losers = {node for site, verdict in own_verdicts.items() if verdict == "slower" for node in kinds[site]}
            screened[name] = [site for site in sites if site not in losers]
        return screened

    def _kinds_to_cut_out(self, start: Outcome, rewrites: _Sites) -> dict[Site, list[str]]:
        """The kinds of site that take the most time, each by the one site that stands for it."""
        kinds, shares = {}, {}
        for name, sites in rewrites.items():
            if not self._offers.can_cut_out(start.candidate, name, sites):
                continue
            own_kinds = self._offers.kinds(name, sites)
            if len(own_kinds) == 1:
                continue  # The whole engine judges a single kind as well, and its other kernels are timed already.
            for kind in own_kinds:
                share = self._time_share(start.kernels, name, kind)
                if share >= _LEAST_SHARE_TO_CUT_OUT:
                    site = Site(name, kind[0])
                    kinds[site], shares[site] = kind, share
        costliest = sorted(kinds, key=lambda site: -shares[site])[:_MOST_CUT_OUTS]
        return {site: kinds[site] for site in costliest}
