"""`unflap replay`: recordings through the daemon's own engine, checked against an offline pass.

loading     reads files or the history, and gives each to a `player`, which drives an engine
tracks      what that engine saw and decided, for each region
rerun       decodes the tracks again: offline, or with another penalty or lag
round_trip  decodes them again through a real broker
comparison  online against offline, and both against the labels
display     for the terminal; `outputs` writes JSON lines, and `findings` feeds the HTML page
"""
