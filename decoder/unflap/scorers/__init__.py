"""Scorers turn frames into one cost for each state. `base.py` says what they all provide.

    score.py      a number or an on/off from another detector
    classes.py    one number for each label
    presence.py   grids, against a background that `background/` learns as the frames come
    linear.py     grids, by four features; trained
    logistic.py   vectors; trained
    bayes.py      small images in many classes; trained
    places.py     grids, with a state for each of the `windows.py`; trained by `places_fit.py`

`fitting.py` has what the trained ones share, and `margins.py` judges single frames by their costs.
`lanes.py` has fast sums and minima for the kernels.

In the shapes of arrays, N counts the frames of a batch and T those of a sequence. K counts states,
and L labels. In kernels, `value == value` says that a value is not missing: it is false for NaN.
"""
