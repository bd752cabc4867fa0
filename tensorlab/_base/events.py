"""What an engine tells the lab: small plain data that holds no tensor.

Devices are labels such as "cuda:0". Storages, tensors, nodes, modules and optimizers are positive
ids that are never reused, and 0 is none. An event's stream is in its span.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorlab._base.sites import Site
from tensorlab._base.spans import Span

Shape = tuple[int, ...]
Phase = Literal["data", "forward", "backward", "optimizer", "other"]
MemoryKind = Literal["parameter", "gradient", "optimizer state", "workspace"]


class Origin(NamedTuple):
    """How a storage came to be. One made by a copy between devices keeps its source's origin."""

    op: str
    site: Site
    device: str
    moved_from: Origin | None = None


class Scope(NamedTuple):
    """One call of a module: ("blocks.3.attn", "Attention", 812). The outermost has no path."""

    path: str
    kind: str
    call: int
    module: int = 0


class ModuleInfo(NamedTuple):
    """What a module is. The figures include its parts, and count a shared parameter once."""

    module: int
    parent: int
    path: str  # From the user's variable, as `named_modules` spells it: "model.layers.3.mlp".
    kind: str
    parameters: int = 0
    trainable: int = 0
    parameter_bytes: int = 0
    devices: tuple[str, ...] = ()  # Of its parameters.


class ModuleUse(NamedTuple):
    """Calls of one module, with the lines and the output of a recent one."""

    module: int
    calls: int
    outer_calls: int = 0  # Those that were inside no other module's.
    graph_calls: int = 0  # Of those, the ones with gradients enabled.
    site: Site | None = None
    library: Site | None = None
    shape: Shape | None = None
    device: str = ""


class Saved(NamedTuple):
    """A storage that a node keeps for backward."""

    storage: int
    nbytes: int


class Loader(NamedTuple):
    """What is known of a `DataLoader`."""

    workers: int
    is_tensors: bool  # Its dataset is a `TensorDataset`.


@dataclass(slots=True)
class Operand:
    """A tensor that an error or an optimizer step is about."""

    tensor: int
    storage: int
    version: int
    device: str
    shape: Shape
    origin: Origin | None  # None if it was made while nobody watched.
    written_at: Site | None = None


class Event:
    __slots__ = ()


@dataclass(slots=True)
class Kernel(Event):
    """An op ran. In backward, `forward` and `module` are those that made the running node."""

    op: str
    device: str
    site: Site
    thread: int
    span: Span | None
    forward: Site | None = None
    module: int = 0  # The innermost.
    flops: int = 0  # Of matrix products alone, as in PyTorch's `FlopCounterMode`.


@dataclass(slots=True)
class ProductRated(Event):
    """About the next `Kernel`, which is a GPU's and has FLOPs."""

    at_peak: float  # The seconds that it would take at the card's peak rate; 0 if that is unknown.
    is_compute_bound: bool  # Or memory traffic limits it.


@dataclass(slots=True)
class Fused(Event):
    """What the compiled kernel that has just run from this line is made of."""

    site: Site
    ops: tuple[tuple[str, Site], ...]
    source: str


@dataclass(slots=True)
class Alloc(Event):
    """A GPU storage took a block. A recording opens with one for each that is alive already."""

    storage: int
    device: str
    nbytes: int  # Of the block, which the allocator rounds up.
    reserved: int  # By the whole device, afterwards.
    site: Site
    is_workspace: bool = False  # It stands for allocated memory that no tensor explains.
    module: int = 0
    library: Site | None = None  # The innermost line of a library that `site` called.


@dataclass(slots=True)
class Free(Event):
    storage: int
    device: str
    reserved: int


@dataclass(slots=True)
class KindAssigned(Event):
    """A GPU storage turned out to be a parameter, a gradient or an optimizer's state."""

    storage: int
    device: str
    kind: MemoryKind


@dataclass(slots=True)
class OwnerAssigned(Event):
    """A GPU storage turned out to be a module's parameter or buffer, or a parameter's state."""

    storage: int
    device: str
    module: int


@dataclass(slots=True)
class Transfer(Event):
    """A copy between devices."""

    source: str
    target: str
    nbytes: int
    site: Site
    thread: int
    span: Span | None
    pinned: bool = False
    forward: Site | None = None
    op: str = "copy"  # Or the step of `DataParallel` that it belongs to.
    instruction: int = 0  # Tells apart several copies on one line.
    copy: int = 0  # The storage that was written.
    storage: int = 0  # This and the rest describe what was copied.
    version: int = 0  # Changes with the contents, and is 0 if they are as they were made.
    region: tuple[int, ...] = ()  # Offset, shape and strides, run together.
    origin: Origin | None = None
    scalar: float | None = None  # The value, if it is one number on the host.
    discarded: bool = False  # The user's statement throws the copy away.
    non_blocking: bool = False  # The user's own call asked for that, to or from the host.
    purpose: str = ""  # "load", "replicate" or "gather", if it is a part of that function.
    module: int = 0
    library: Site | None = None


@dataclass(slots=True)
class Collective(Event):
    """Ranks exchanged data. Each gives the same `ranks` and `sequence` for the same call."""

    op: str
    device: str
    nbytes: int
    ranks: tuple[int, ...]
    sequence: int
    site: Site
    thread: int
    span: Span | None
    waited: float = 0.0  # Seconds spent until the last rank joined.
    waited_for: int | None = None


@dataclass(slots=True)
class Sync(Event):
    """The host waited for a GPU. `reads` is false for uploads and for `synchronize`.

    Of the many waits of one print, it is true only for the first.
    """

    op: str
    device: str
    site: Site
    thread: int
    span: Span | None
    reads: bool = True
    bulk: bool = False  # One of many that moving or saving a model takes.
    module: int = 0
    library: Site | None = None


class Use(NamedTuple):
    """An op or a copy reads or writes some memory."""

    op: str
    site: Site
    stream: int | None  # None for the host, and 0 for a card's default stream.
    writes: bool
    is_of_freed_tensor: bool = False  # Whose block another tensor has taken since.


@dataclass(slots=True)
class Race(Event):
    """On simulated GPUs: nothing orders a use of a storage after an earlier, and one writes."""

    storage: int
    device: str
    use: Use
    earlier: Use


@dataclass(slots=True)
class Write(Event):
    """An op changed a storage in place. An engine may tell only of gradients'."""

    op: str
    storage: int
    version: int
    site: Site


@dataclass(slots=True)
class NonFinite(Event):
    """With values checked: a kernel's result holds a NaN or an inf."""

    op: str
    value: Literal["NaN", "inf"]
    storage: int
    inputs: tuple[int, ...]  # Those of its input storages that hold one too.
    site: Site
    forward: Site | None = None
    intended: bool = False  # An argument or the user's own data gave it, as in a mask.
    half: bool = False  # The result is float16, which loss scaling overflows on purpose.
    scalar: bool = False  # The result has no axes.


@dataclass(slots=True)
class NonFiniteReached(Event):
    """A real GPU has found, some ops later, a NaN or an inf in a loss or in a leaf's gradient."""

    storage: int
    leaf: int = 0


@dataclass(slots=True)
class ConversionDiscarded(Event):
    """A statement made a tensor in another dtype on the same device, and kept nothing of it."""

    storage: int  # The original's.
    before: str
    after: str
    site: Site


@dataclass(slots=True)
class Broadcast(Event):
    """A pointwise op or a loss paired (..., n, 1) with (..., n), with no sign that it was meant."""

    op: str
    shapes: tuple[Shape, Shape]
    node: int
    site: Site


@dataclass(slots=True)
class SoftmaxOverRows(Event):
    """`log_softmax` ran over dim 0 of a matrix that is not square."""

    shape: Shape
    site: Site


@dataclass(slots=True)
class NodeMade(Event):
    """A node joined the backward graph. `leaf` is the tensor that an `AccumulateGrad` serves."""

    node: int
    name: str
    device: str
    shape: Shape
    inputs: tuple[int, ...]
    saved: tuple[Saved, ...]
    scopes: tuple[Scope, ...]  # Outermost first.
    site: Site
    leaf: int = 0


@dataclass(slots=True)
class NodeSaved(Event):
    """What a node keeps, where its `NodeMade` comes late or never. Memory is counted at once."""

    node: int
    saved: tuple[Saved, ...]


@dataclass(slots=True)
class NodesSkipped(Event):
    """So many nodes lived and died in a pass that `repeats`, with no events of their own."""

    count: int


@dataclass(slots=True)
class NodeRun(Event):
    """Backward reached a node. The norm of the gradient that came in is only sampled."""

    node: int
    norm: float | None = None


@dataclass(slots=True)
class NodeReleased(Event):
    """A node that had saved something let go of it."""

    node: int


@dataclass(slots=True)
class NodeDied(Event):
    node: int


@dataclass(slots=True)
class BackwardStarted(Event):
    """`losses` are the roots' storages. `finite` is None where a look would have cost a sync."""

    roots: tuple[int, ...]
    losses: tuple[int, ...]
    site: Site
    finite: bool | None = None
    creates_graph: bool = False
    repeats: bool = False  # Its graph is just like the last one's.


@dataclass(slots=True)
class BackwardEnded(Event):
    norms_follow: bool = False  # A real GPU is still working them out.
    # The graph repeated the last one. Its nodes are reported later, if they outlive the step.
    repeats: bool = False


@dataclass(slots=True)
class NormsArrived(Event):
    """Gradient norms by node, for the pass that said that they would follow."""

    norms: dict[int, float]


@dataclass(slots=True)
class LeavesChecked(Event):
    """Norms by leaf, of its gradient and of itself, as they were after so many passes."""

    gradients: dict[int, float]
    values: dict[int, float]
    passes: int


@dataclass(slots=True)
class GraphCut(Event):
    """A value left the graph, by `detach`, `.data`, `item` or the like, at a node or a leaf."""

    how: str
    node: int
    leaf: int
    site: Site
    rejoined: bool = False  # Says instead that what this line cut has fed an op in a graph.
    is_discrete: bool = False  # The op gives integers or booleans, as `argmax` does.


@dataclass(slots=True)
class GradientAccumulated(Event):
    """A leaf's `grad`, in `storage`, was set (`fresh`) or added to."""

    leaf: int
    storage: int
    fresh: bool


@dataclass(slots=True)
class GradientsCleared(Event):
    leaves: list[int]


@dataclass(slots=True)
class ModulesFound(Event):
    """A model's tree, parents first. It comes before any other event names one of them."""

    modules: tuple[ModuleInfo, ...]


@dataclass(slots=True)
class ModulesCalled(Event):
    """The watched calls since the last such event, which comes whenever someone reads."""

    uses: tuple[ModuleUse, ...]
    gone: tuple[int, ...] = ()  # Modules that have been freed.


@dataclass(slots=True)
class ActivationsCounted(Event):
    """The bytes that each module and its parts now have saved for backward, without parameters."""

    saved: dict[int, int]


@dataclass(slots=True)
class ModuleEntered(Event):
    """An engine may leave out an inner call, unless it is the first since a `Sync`."""

    scopes: tuple[Scope, ...]  # The last is this call.
    site: Site
    thread: int


@dataclass(slots=True)
class ModuleLeft(Event):
    """An engine may tell only of outermost calls."""

    scopes: tuple[Scope, ...]
    thread: int


@dataclass(slots=True)
class StepStarted(Event):
    optimizer: int
    site: Site


@dataclass(slots=True)
class StepEnded(Event):
    """An optimizer has stepped. Frozen parameters are in neither list.

    In a gap, only those are listed that have a gradient for the first time since they lacked one.
    """

    optimizer: int
    with_gradient: tuple[int, ...]
    without_gradient: tuple[Operand, ...]
    site: Site


@dataclass(slots=True)
class StepMeasured(Event):
    """A step's loss and learning rate. A real GPU delivers them some steps later.

    Until an optimizer has stepped, each backward pass has one too, whose `optimizer` is 0.
    """

    optimizer: int
    kind: str  # The optimizer's class.
    steps_ago: int
    loss: float | None
    rate: float | None
    site: Site


class ParameterSample(NamedTuple):
    """One parameter in one step. The last three are estimates for a large one."""

    tensor: int
    size: int
    dtype: str
    rate: float | None
    gradient: float | None  # Its norm, like the next two.
    update: float | None = None
    weight: float | None = None  # Before the step.
    changed: float | None = None  # The share of its elements.


@dataclass(slots=True)
class LayersSampled(Event):
    """What one of the steps that are sampled did to an optimizer's parameters."""

    optimizer: int
    kind: str
    steps_ago: int
    nth: int  # Which of this optimizer's steps it was, in this recording or cell.
    parameters: tuple[ParameterSample, ...]
    parameters_of: dict[int, tuple[int, ...]]  # By module.
    outputs: dict[int, tuple[int, float]]  # By module: elements, and the zero or saturated share.
    site: Site
    is_builtin: bool = True  # The optimizer is one of the engine's own.


@dataclass(slots=True)
class ScaleUpdated(Event):
    """A `GradScaler` has ended an iteration, whether it stepped or not."""


@dataclass(slots=True)
class ClippedWhileScaled(Event):
    """A `GradScaler` is unscaling gradients that were clipped at `site`."""

    site: Site
    limit: float
    unscaled_at: Site


@dataclass(slots=True)
class UnusualMode(Event):
    """A model is called in training mode without gradients, or in evaluation mode with them."""

    module: int
    is_training: bool
    layer: str  # The class of one to which the mode matters.
    training_calls: int  # The model's, so far, in training mode and with gradients.
    was_loaded: bool  # Its weights come from a checkpoint.
    parameters: frozenset[int]  # Given only in evaluation mode.
    site: Site


@dataclass(slots=True)
class PhaseChanged(Event):
    """The thread that trains has entered a phase of a step. It comes in gaps too."""

    phase: Phase
    site: Site
    at: float  # By `perf_counter`.
    # In a simulation: the host's time, and when the GPUs will have finished what is queued.
    modelled: tuple[float, float] | None = None
    is_watched: bool = True  # Op by op.
    subject: int = 0  # The model that "forward" calls, or an optimizer that has just stepped.
    trains: bool = False  # Not so for a model that is in eval mode, or builds no graph.
    batch_from: Loader | None = None  # It has just given one.
    simulating: float = 0.0  # The seconds of that loader's call that went into simulating.


@dataclass(slots=True)
class DetailChanged(Event):
    """With sampled detail, a gap has begun or ended.

    In a gap no op is watched. It has no events about kernels, writes, graphs or gradients.
    """

    watches_ops: bool


@dataclass(slots=True)
class StepCounted(Event):
    """With sampled detail, a step of a loop has ended, whether it has an optimizer or not."""

    was_watched: bool  # Op by op, from its start.
    # The steps so far that have turned out to be parts of this one, and those of them watched.
    replaces: tuple[int, int] = (0, 0)


@dataclass(slots=True)
class PeakReached(Event):
    """The most that a GPU held in a part of a gap."""

    device: str
    allocated: int
    reserved: int


@dataclass(slots=True)
class PeakHidden(Event):
    """A step in a gap allocated more than any before, yet stayed below the allocator's own peak."""

    device: str
    at_most: int  # That peak.


@dataclass(slots=True)
class BackwardSkipped(Event):
    """A backward pass began in a gap or in compiled code. `finite` is as for `BackwardStarted`."""

    site: Site
    finite: bool | None


@dataclass(slots=True)
class Failed(Event):
    """An error is about to be raised. What a listener puts in `advice` joins its message."""

    kind: Literal[
        "device-mismatch",
        "out-of-memory",
        "overwritten-input",
        "backward-twice",
        "no-gradient",
        "needs-data",
        "wrong-loss-input",
    ]
    op: str
    site: Site
    advice: list[str]
    operands: tuple[Operand, ...] = ()
    node: int = 0
    device: str = ""
    nbytes: int = 0
    unwatched: bool = False  # Some or all of its step lay in a gap.


@dataclass(slots=True)
class CellStarted(Event):
    """`cell` is the notebook's own id for it, if it gave one, and `label` is like "In[3]"."""

    cell: str
    label: str
    site: Site | None = None  # Its first line of code, which also says which run this is.


@dataclass(slots=True)
class CellEnded(Event):
    pass


@dataclass(slots=True)
class CellsDeleted(Event):
    cells: tuple[str, ...]  # The notebook's ids for them.
