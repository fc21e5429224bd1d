"""What every scorer provides."""

from typing import ClassVar

import msgspec

from unflap.arrays import Box, Floats, Ints, Memory, Shape, describe_shape
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError

IDLE = "idle"
TWO_LABELS = (IDLE, "active")


class Scorer(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    dict=True,
    eq=False,
    forbid_unknown_fields=True,
    tag_field="kind",
):
    """Turns frames into costs. Its fields are all that a model file holds of it.

    A scorer never sees decisions: costs must not depend on the lag, or "equal to offline" would
    mean nothing. Nor may they depend on how frames fall into batches.
    """

    #: The fields that a source's config may set.
    settings: ClassVar[tuple[str, ...]] = ()
    #: Other multiples of `threshold` that tuning tries, where it does more than shift the margin.
    threshold_factors: ClassVar[tuple[float, ...]] = ()

    #: How far below 0 the margin is sure of idle, so that a change takes just its `off_after`.
    sure_of_idle: ClassVar[float] = 1.0

    labels: tuple[str, ...] = TWO_LABELS
    shape: Shape | None = None  # of one frame; None where any that passes `check` will do
    columns: tuple[str, ...] | None = None  # the names of a vector's values

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def check(self, shape: Shape) -> None:
        """Raise InputError unless frames of this shape can be scored."""
        if self.shape is not None and shape != self.shape:
            raise InputError(
                f"the model takes {describe_shape(self.shape)}, found {describe_shape(shape)}"
            )

    def transitions(self, penalty: float) -> Transitions:
        """The states, their labels, and what moving between them costs."""
        return Transitions.of(penalty, len(self.labels))

    def memory_size(self, shape: Shape) -> int:
        """How many numbers are kept for each region. They start as zeros."""
        return 0

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        """Costs (N, K) for `frames` (N, *shape), which hold NaN where a value is missing.

        Frame i came at `times[i]` seconds from the region whose memory is `memory[rows[i]]`.
        A row of NaN says that the frame is no evidence at all.
        """
        raise NotImplementedError

    def box(self, state: int) -> Box | None:
        """Where in the frame a state puts the event, if it knows."""
        return None
