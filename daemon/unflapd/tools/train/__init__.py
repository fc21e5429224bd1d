"""What `unflap train` and `unflap tune` read and show. The methods are in `unflap.judging`.

`train` needs only `examples`, the labelled frames to fit a scorer to. `tune` calls these in turn:

    groups          sorts the labelled regions of a replay by their settings
    subject         makes one group into what the library searches on
    timed_examples  does that for regions that are set in seconds
    searching       runs the search, on several cores if that pays
    confirming      runs what the search picks through the engine
    pasting         tuned settings as a `[[source]]` has them
    advice          what those would do about the corrections in the history

The results go to `report` and `snippet` for a person, to `summaries` for `--json`, and to `plot`.
`progress` shows how far the work has come.
"""
