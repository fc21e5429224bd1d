"""`unflap replay`: recordings through the daemon's own engine, checked against an offline pass.

loading     replays files or the history; `labelling` gives them their truth
recorded    one of those, to be played again with other settings
tracks      each region's run in that trace, as arrays
rerun       decodes the tracks again: offline, or with another penalty or lag
round_trip  decodes them again through a real broker
comparison  online against offline, and both against the labels
review      what each region missed or got wrong, and how late its alerts came
result      all of that together, and as JSON; `limits` says whether it passes
wording     the result in sentences; `display` is for the terminal, and `outputs` writes JSON lines
"""
