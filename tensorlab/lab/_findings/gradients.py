"""Optimizers that do not train what the user thinks they do."""

from __future__ import annotations

from dataclasses import dataclass, field

from tensorlab._base.events import (
    BackwardEnded,
    BackwardSkipped,
    Failed,
    GradientAccumulated,
    GradientsCleared,
    GraphCut,
    Operand,
    StepEnded,
    Write,
)
from tensorlab._base.sites import Site
from tensorlab.lab._findings.rule import Recent, Rule, RuleContext, lines_of, listed, on

_READS = frozenset({"item", "tolist", "numpy"})  # More often for a log than for computing on.
_COMPARISONS = frozenset({">", ">=", "<", "<=", "==", "!=", "to(bool)"})
_WALKS_A_LINE = 128  # One line may serve every layer of a model.
_LOOKS_A_CELL = 8
_ERASERS = frozenset({"zero_", "fill", "fill_", "copy_"})
_REMAKE = "Make the optimizer after the model has its final layers and is on its device."


@dataclass(slots=True)
class Cut:
    how: str
    site: Site
    leaves: set[int] = field(default_factory=set)
    walks: int = 0
    rejoined: bool = False
    is_discrete: bool = False


class Starved(Rule):
    """`no-gradient`, and `stale-optimizer` where other tensors get the gradients instead.

    A parameter may get a gradient only now and then, so a finding goes when one comes.
    """

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._cuts: Recent[Site, Cut] = Recent(200)
        self._latest_cut: Cut | None = None
        self._missed_a_pass = False
        self.fed: Recent[int, None] = Recent(200_000)  # Had a gradient in some step.
        self._accumulated: Recent[int, None] = Recent(200_000)  # Since the last step.
        self._looked_at: Recent[int, None] = Recent(200_000)
        self._blamed: dict[tuple[str, Site], set[int]] = {}

    def new_cell(self, cell: str) -> None:
        self._looked_at.clear()
        self._blamed = {key: of for key, of in self._blamed.items() if key in self.state.findings}
        for site in lines_of(cell, self._cuts):
            if self._cuts.pop(site) is self._latest_cut:
                self._latest_cut = None

    def cut_of(self, leaf: int, others_train: bool = False) -> Cut | None:
        """The likeliest of the lines that took something computed from a leaf out of the graph."""
        cuts = [cut for cut in reversed(self._cuts.values()) if leaf in cut.leaves]
        if others_train:  # Then an `argmax` that reached no loss is only for a metric.
            cuts = [cut for cut in cuts if cut.rejoined or not cut.is_discrete]
        return min(cuts, key=_unlikeliness, default=None)

    def blames_a_cut(self) -> bool:
        """Then a graph that goes unused is a symptom, and `no_grad` would be no cure."""
        findings = self.state.findings
        return any(kind == "no-gradient" and site in self._cuts for kind, site in findings)

    def forget(self) -> None:
        self._latest_cut, self._missed_a_pass = None, False

    @on(BackwardSkipped)
    def skipped(self, event: BackwardSkipped) -> None:
        self._missed_a_pass = True

    @on(GraphCut)
    def cut(self, event: GraphCut) -> None:
        if event.rejoined:
            if known := self._cuts.get(event.site):
                known.rejoined = True
                if known.is_discrete:
                    self._latest_cut = known
            return
        graph = self.state.graph
        node = graph.live.get(event.node)
        if event.node and (node is None or node.ran):
            return
        cut = self._cuts.get(event.site)
        if cut is None:
            cut = self._cuts.put(
                event.site, Cut(event.how, event.site, is_discrete=event.is_discrete)
            )
        elif cut.is_discrete and not event.is_discrete and event.how not in _READS:
            cut.how, cut.is_discrete = event.how, False  # As in `(x * (x > 0)).detach()`.
        if not event.is_discrete or self._latest_cut is None:
            self._latest_cut = cut
        if event.leaf and len(cut.leaves) < 10_000:
            cut.leaves.add(event.leaf)
        elif cut.walks < _WALKS_A_LINE:
            cut.walks += 1
            cut.leaves.update(each.made.leaf for each in graph.upstream((event.node,)))

    @on(Failed)
    def failed(self, event: Failed) -> None:
        if event.kind == "no-gradient" and not event.unwatched and (cut := self._latest_cut):
            backward = self.state.place(event.site)
            message = f"The backward call at {backward} has no graph; the latest cut was here."
            if cut.is_discrete or cut.how == "checkpoint":
                message = f"The backward call at {backward} has no graph{_why(cut)}"
            self.report("no-gradient", cut.site, message, _fix_for(cut), event)

    @on(GradientAccumulated)
    def accumulated(self, event: GradientAccumulated) -> None:
        self._accumulated[event.leaf] = None

    @on(BackwardEnded)
    def ended(self, event: BackwardEnded) -> None:
        self._accumulated.trim()

    @on(StepEnded)
    def step(self, event: StepEnded) -> None:
        for leaf in event.with_gradient:
            if leaf not in self.fed:
                self.fed.put(leaf, None)
        for key, leaves in list(self._blamed.items()):
            leaves.difference_update(event.with_gradient)
            if not leaves:
                del self._blamed[key]
                self.retract(*key)
        if event.without_gradient and not self._missed_a_pass:
            # One that has trained before is worth a look only if new leaves have turned up.
            strangers = {leaf for leaf in self._accumulated if leaf not in self.fed}
            starved = [
                each
                for each in event.without_gradient
                if each.tensor not in self._looked_at and (strangers or each.tensor not in self.fed)
            ]
            if starved:
                self._explain(starved, strangers, event)
        self._accumulated.clear()

    def _explain(self, starved: list[Operand], strangers: set[int], event: StepEnded) -> None:
        names = self.names()
        rivals = [each for each in names.tensors if each.tensor in strangers]
        rival_shapes = {each.shape for each in rivals}
        known = {each.tensor: each.name for each in names.tensors}
        in_use = {each.tensor for each in names.tensors if not each.in_optimizer}
        groups: dict[tuple[str, Site, str, str], list[int]] = {}
        for operand in starved:
            leaf = operand.tensor
            self._looked_at.put(leaf, None)
            cut = self.cut_of(leaf, others_train=bool(event.with_gradient))
            replaced = rivals and leaf not in in_use
            twinned = not cut and not event.with_gradient and operand.shape in rival_shapes
            if leaf in self._accumulated:
                why = ": it was cleared between backward and the step."
                verdict = "no-gradient", event.site, why, "Call zero_grad() before backward."
            elif replaced or twinned:
                why = f"; backward reaches {listed([each.name for each in rivals])} instead."
                verdict = "stale-optimizer", event.site, why, _REMAKE
            elif leaf in self.fed:
                continue
            elif cut:
                verdict = "no-gradient", cut.site, _why(cut), _fix_for(cut)
            elif not self.state.graph.passes:
                why = ": backward has not been called."
                verdict = "no-gradient", event.site, why, "Call loss.backward() before the step."
            else:
                why = ": the loss does not depend on it."
                fix = (
                    "Use it in forward, outside no_grad() and not through argmax or the like; or"
                    " leave it out of the optimizer."
                )
                verdict = "no-gradient", _made_at(operand) or event.site, why, fix
            groups.setdefault(verdict, []).append(leaf)
        for (kind, site, why, fix), leaves in groups.items():
            whom = listed([known.get(leaf, "a parameter") for leaf in leaves])
            self._blamed.setdefault((kind, site), set()).update(leaves)
            self.report(kind, site, f"The optimizer gets no gradient for {whom}{why}", fix)
        for kind, site in list(self.state.findings) if self.blames_a_cut() else ():
            if kind == "needless-graph":
                self.retract(kind, site)


def _made_at(operand: Operand) -> Site | None:
    origin = operand.origin
    while origin and origin.moved_from and origin.moved_from.site.line:
        origin = origin.moved_from
    return origin.site if origin else None


def _unlikeliness(cut: Cut) -> tuple[bool, bool, bool]:
    return not cut.rejoined and cut.how != "checkpoint", cut.is_discrete, cut.how in _READS


def _why(cut: Cut) -> str:
    if cut.how == "checkpoint":
        return ": a reentrant checkpoint builds no graph unless one of its inputs needs a gradient."
    if cut.is_discrete:
        gives = "booleans" if cut.how in _COMPARISONS else "indices or other integers"
        return f": `{cut.how}` gives {gives}, which have no gradient."
    return f": `{cut.how}` cuts the graph here."


def _fix_for(cut: Cut) -> str:
    if cut.how == "checkpoint":
        return "Pass use_reentrant=False."
    if cut.how in _COMPARISONS:
        return (
            "Give the loss the scores themselves, as BCEWithLogitsLoss takes them, or a sigmoid of"
            " them. Keep the threshold for metrics."
        )
    if cut.how.startswith("to("):
        return (
            "Keep the values as floats on the way to the loss. To pick rows by them, weight the"
            " rows with a softmax, or interpolate."
        )
    if cut.is_discrete:
        return (
            "Give the loss the scores themselves, as cross_entropy takes them. To pick from some"
            " values, use scores.softmax(-1) @ values, or multiply those picked by their scores."
        )
    return (
        f"Compute on the tensor itself, without `{cut.how}`; torch.stack joins tensors and keeps"
        " their graphs. To freeze a layer, call requires_grad_(False) on it."
    )


class StaleCopy(Rule):
    """The model computes with a copy taken once, while the optimizer steps the original."""

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._copies: Recent[int, set[int]] = Recent(100)  # By optimizer, as of its last step.

    @on(StepEnded)
    def step(self, event: StepEnded) -> None:
        graph = self.state.graph
        if graph.last is None or not event.with_gradient:
            return
        copies = [node.made for node in graph.last.nodes if node.made.name == "ToCopyBackward0"]
        earlier = self._copies.get(event.optimizer, set())
        # The pass is in the set too, negated, so that two steps on one pass prove nothing.
        self._copies.put(event.optimizer, {each.node for each in copies} | {-graph.passes})
        for copy in copies if -graph.passes not in earlier else ():
            leaves = (graph.live[each].made.leaf for each in copy.inputs if each in graph.live)
            if copy.node in earlier and any(leaf in event.with_gradient for leaf in leaves):
                if not self.repeat("stale-optimizer", event.site):
                    name = next((t.name for t in self.names().tensors if t.node == copy.node), None)
                    self.report(
                        "stale-optimizer",
                        event.site,
                        f"The loss uses {f'`{name}`, ' if name else ''}a copy made at"
                        f" {self.state.place(copy.site)}, which never changes: the optimizer"
                        " updates the tensor that it was copied from.",
                        "Make the tensor with device= and requires_grad=True, and optimize that.",
                    )
                return


class Abandoned(Rule):
    """An optimizer steps on old gradients, while backward has moved on to other tensors."""

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self.reached_in: Recent[int, int] = Recent(200_000)  # Each leaf's latest pass.
        self._stepped_after: Recent[int, int] = Recent(100)  # By optimizer: how many passes.
        self._optimized: Recent[int, None] = Recent(200_000)
        self._looks = _LOOKS_A_CELL

    def new_cell(self, cell: str) -> None:
        self._looks = _LOOKS_A_CELL

    def forget(self) -> None:
        self.reached_in.clear()

    @on(GradientAccumulated)
    def accumulated(self, event: GradientAccumulated) -> None:
        self.reached_in[event.leaf] = self.state.graph.passes + 1

    @on(BackwardEnded)
    def ended(self, event: BackwardEnded) -> None:
        self.reached_in.trim()

    @on(StepEnded)
    def step(self, event: StepEnded) -> None:
        reached, before = self.reached_in, self._stepped_after.get(event.optimizer)
        self._stepped_after.put(event.optimizer, self.state.graph.passes)
        if before is None:
            for leaf in event.with_gradient:
                self._optimized.put(leaf, None)
            return
        # A leaf that backward has never reached gets its gradients by hand.
        if not all(0 < reached.get(leaf, 0) <= before for leaf in event.with_gradient):
            return
        others = {leaf for leaf, at in reached.items() if at > before} - self._optimized.keys()
        if not (others and event.with_gradient) or self.repeat("stale-optimizer", event.site):
            return
        self._looks -= 1
        tensors = self.names().tensors if self._looks >= 0 else []
        if rivals := [each.name for each in tensors if each.tensor in others and each.is_parameter]:
            message = (
                f"The optimizer's gradients are old; backward reaches {listed(rivals)} instead."
            )
            self.report("stale-optimizer", event.site, message, _REMAKE)


class MissingZeroGrad(Rule):
    """A gradient that one step has used is added to, and is still there for the next step."""

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._leaf_of: Recent[int, int] = Recent()  # By its gradient's storage.
        self._used: Recent[int, Site | None] = Recent(200_000)  # The backward that added to it.

    def forget(self) -> None:
        self._used.clear()

    @on(GradientAccumulated)
    def accumulated(self, event: GradientAccumulated) -> None:
        self._leaf_of[event.storage] = event.leaf
        if event.fresh:
            self._used.pop(event.leaf, None)
        elif event.leaf in self._used and (running := self.state.graph.running):
            self._used[event.leaf] = self._used[event.leaf] or running.site

    @on(BackwardEnded)
    def ended(self, event: BackwardEnded) -> None:
        self._leaf_of.trim()

    @on(GradientsCleared)
    def cleared(self, event: GradientsCleared) -> None:
        for leaf in event.leaves:
            self._used.pop(leaf, None)

    @on(Write)
    def written(self, event: Write) -> None:
        leaf = self._leaf_of.get(event.storage, 0)
        if leaf not in self._used or self.state.graph.running is not None:
            return
        # Between backward and the step, other writes are clipping and unscaling.
        if self._used[leaf] is None or event.op in _ERASERS:
            del self._used[leaf]

    @on(StepEnded)
    def step(self, event: StepEnded) -> None:
        piled = {leaf: site for leaf in event.with_gradient if (site := self._used.get(leaf))}
        self._used.trim()
        self._used.update(dict.fromkeys(event.with_gradient))
        for site in set(piled.values()):
            if not self.repeat("missing-zero-grad", site):
                tensors = self.names().tensors
                whose = [each.name for each in tensors if piled.get(each.tensor) == site]
                self.report(
                    "missing-zero-grad",
                    site,
                    f"This adds to the gradients of {listed(whose) or 'the parameters'}, which the"
                    f" step at {self.state.place(event.site)} has used already.",
                    "Call optimizer.zero_grad() once for each step, before backward.",
                )
