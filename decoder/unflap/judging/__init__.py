"""Judging decisions against labels, and choosing settings by the result.

Several sequences are always laid end to end in one array, and `opens` marks the first frame of
each. A *verdict* is what one frame says alone, and its *margin* is the evidence for `active`.

    running      decodes examples as the daemon would
    baselines    hysteresis and on/off delays, to compare the decoder with
    tallies      counts that add up over folds, and the figures that follow from them
    measures     compares decisions with the truth; `corrections` adds what a user has said
    validation   deals frames to folds, and cross-validates a fit

`tuning` is the way in to the rest:

    trial        the examples, laid out to tally many candidates
    grids        the values that are tried
    timing       runs settings that are in seconds
    search       tallies every candidate of every method
    choosing     picks among the candidates, without trusting a lucky one
    jobs         lets the caller show progress and use several cores
"""
