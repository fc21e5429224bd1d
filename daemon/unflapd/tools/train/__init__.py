"""What `unflap train` and `unflap tune` read and show. The methods are in `unflap`.

examples    labelled frames to train on
subject     what `tune` searches on
confirming  runs what the search picks through the engine
pasting     tuned settings as a `[[source]]` has them
advice      what those would do about the corrections in the history
steps       runs the search, with its progress, on several cores
report      for the terminal; `summaries` are for `--json`, and `plot` draws the trade-off
"""
