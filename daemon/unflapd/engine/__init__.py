"""Items in, events out. The engine does no I/O and reads no clock.

The daemon, `replay` and a cluster worker all give their items to `Engine.process`, and how those
fall into batches never changes a decision. That is why a replay says something about production.
Import from this module only; the others are the engine's insides.

    items, events, trace   what goes in, what comes out, and what lay behind it
    engine                 the one way in, and the `timers`
    intake                 reads a message, and follows its `routes` to the inputs that it is for
    registry               makes regions and inputs, within the limits, and forgets them
    feed                   a source, ready to work
    region                 what a region has published. Only regions raise events
    frame_region           one that counts frames, as a row of a `pipeline`
    timed_region           one that counts seconds: `inputs` give `votes` to its `level`
    hold, conditions       what keeps such a region from clearing, and from starting
    meters, cycle          readings that depend on earlier ones
    liveness, devices      whether a reading still counts
    lateness, catching_up  for how long one that came late did
    reasons                all of that, in words
    rewinding              takes some regions through a past that was recorded elsewhere
    stored, migration      the stored form, and earlier ones
    saving, loading        to that form and back; `restoring` fits it to a config that has changed
"""

from unflapd.engine.engine import Engine
from unflapd.engine.events import (
    Alert,
    Appeared,
    Availability,
    Decided,
    Disputed,
    Event,
    Forgotten,
    FramesLost,
    Health,
    InputHealth,
    NearMiss,
    Rejected,
    Restart,
    State,
    Stepped,
)
from unflapd.engine.feed import INSTANT, USUAL_DELAY, Feed, fingerprint
from unflapd.engine.items import (
    Address,
    Adoption,
    End,
    Freeze,
    Item,
    Note,
    Reading,
    Rewind,
    Snapshot,
)
from unflapd.engine.stats import Stats
from unflapd.engine.stored import Records, region_names
from unflapd.engine.trace import (
    Channel,
    Flag,
    FrameRun,
    Rows,
    TimedRun,
    Trace,
    row_type,
    thin_grid,
)
from unflapd.engine.views import InputView, RegionView

__all__ = [
    "INSTANT",
    "USUAL_DELAY",
    "Address",
    "Adoption",
    "Alert",
    "Appeared",
    "Availability",
    "Channel",
    "Decided",
    "Disputed",
    "End",
    "Engine",
    "Event",
    "Feed",
    "Flag",
    "Forgotten",
    "FrameRun",
    "FramesLost",
    "Freeze",
    "Health",
    "InputHealth",
    "InputView",
    "Item",
    "NearMiss",
    "Note",
    "Reading",
    "Records",
    "RegionView",
    "Rejected",
    "Restart",
    "Rewind",
    "Rows",
    "Snapshot",
    "State",
    "Stats",
    "Stepped",
    "TimedRun",
    "Trace",
    "fingerprint",
    "region_names",
    "row_type",
    "thin_grid",
]
