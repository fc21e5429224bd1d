"""The kernel behind `presence`: background subtraction, with a background for each region.

A frame is modelled as gain * background + offset + noise, and goes through three steps:

    light.py      fit the gain and the offset to the pixels that still look like the background
    detection.py  turn what is left into z-scores, and find the 3x3 window that stands out most
    learning.py   move the background towards the frame, except where something stands out

`start.py` guards the first frames, `ghosts.py` mends a wrong background, `scene.py` has the data
that they all share, and `scoring.py` calls them in order.

Frames are flat and float32. The loops over pixels have no branches, for the reasons that
`elementwise.py` gives. That is why they multiply by `valid` where one would expect an `if`.
"""

from unflap.scorers.background.scene import memory_size
from unflap.scorers.background.scoring import score_frames

__all__ = ["memory_size", "score_frames"]
