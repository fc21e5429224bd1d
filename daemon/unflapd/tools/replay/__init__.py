"""`unflap replay`: recordings through the daemon's own engine, checked against an offline pass.

loading     replays files or the history, and gathers their traces
labelling   gives them their truth
recorded    one recording, which can be played again with other settings
tracks      each region's run in a trace, as arrays
rerun       decodes the tracks again: offline, or with another penalty or lag
round_trip  decodes them again through a real broker
comparison  online against offline, and both against the truth
review      what each region missed or got wrong, and how late its alerts came
baselines   the alerts of another config, or of the daemon, to compare with
result      all of that together, and as JSON
limits      whether the result passes `--min-f1` and `--max-delay`
wording     the result in sentences
display     the result on a terminal
outputs     the files of JSON lines
"""
