"""What has happened, kept so that it can be shown, explained, and tried with other settings.

keeper     hangs a `recorder` on the daemon, which hands `entries` to the `writer`
segments   the files
archive    finds things in them
timeline   one region's span, thinned for drawing by `series`
playback   gives it to another engine; `differences` compares the alerts
past       all that for the page, with `what_if` and the user's `labels`
listing    for `unflap history`
"""
