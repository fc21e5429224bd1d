"""The kernel behind `presence`: a background for each region, and how far a frame stands out.

A frame is modelled as gain * background + offset + noise, and goes through four steps:

    light     fit the gain and the offset to the pixels that still look like the background
    compare   turn what is left into z-scores, and find the 3x3 window that stands out most
    learn     move the background and its noise towards the frame, except where something is
    tidy      now and then, take in ghosts and changes that have lasted

Frames are flat and float32, and the loops that run for every frame have no branches, so that they
vectorise.
"""

from unflap.scorers.background.region import memory_size
from unflap.scorers.background.weighing import weigh

__all__ = ["memory_size", "weigh"]
