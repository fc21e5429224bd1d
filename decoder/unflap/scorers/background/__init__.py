"""The kernel behind `presence`: background subtraction, with a background for each region.

A frame is modelled as gain * background + offset + noise, and goes through three steps:

    light.py      fit the gain and the offset to the pixels that still look like the background
    detection.py  turn what is left into z-scores, and find the 3x3 window that stands out most
    learning.py   move the background towards the frame, except where something stands out

Frames are flat and float32, and the loops that run for every frame have no branches, so that they
vectorise. That is why they multiply by `valid` where one would expect an `if`.
"""

from unflap.scorers.background.detection import score_frames
from unflap.scorers.background.scene import memory_size

__all__ = ["memory_size", "score_frames"]
