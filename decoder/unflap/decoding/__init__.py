"""The Viterbi decoders.

In frames, with costs and a penalty:

    offline       `viterbi`, with hindsight
    bank          fixed-lag decoding of many regions; `decoder` is the same for one
    transitions   what a change of state costs
    kernels       the step that they share

In seconds, with evidence and delays:

    timed         one region, a reading at a time
    series        a whole series at once
"""
