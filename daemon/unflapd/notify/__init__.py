"""Notifications: alerts that reach a person, through Apprise or Alertmanager.

    notifications   the targets of a config, hung on a daemon's or a worker's processors
    target          one `[[notify]]` table: its task, and how it is faring
    backlog         what a target has yet to hear from one store; `storage` keeps it
    failures        how a delivery can fail, and how long to wait then
    alertmanager    one kind of target
    apprise         the other. It puts a `notice` in a `queue`, which a `courier` works off
    reminders       when to tell of an episode again
    sender, child   the process that calls Apprise, with its `tls` and its `logins`
    text, words     what a message says, of the `regions` as events have shown them

This file imports nothing, because the process that runs `child.py` must stay small.
"""
