"""When something ran and for how long."""

from dataclasses import dataclass


@dataclass(slots=True)
class Span:
    """A stretch of time on one stream, or on the host.

    Measured times count from `time.perf_counter`'s zero and modelled ones from the simulation's.
    A real GPU leaves `seconds` None until `Backend.settle` finds the work finished.
    """

    start: float
    seconds: float | None
    modelled: bool = False
    stream: int = 0
