"""Notifications: alerts that reach a person, through Apprise or Alertmanager.

    notifications   the targets of a config, attached to a daemon's or a worker's processors
    tables          from a config's `[[notify]]` tables to targets; their checks and test messages
    target          one table: the task that delivers for it, and its status
    backlog         what a target has yet to be sent from one store; `storage` keeps it
    failures        how a delivery can fail, and how long to wait then
    alertmanager    one kind of target
    apprise         the other. It puts a `notice` in a `queue`, which a `dispatcher` delivers
    reminders       when to send word of an episode again
    sender, child   the process that calls Apprise, with its `tls` and its `logins`
    text, words     what a message says, of the `regions` as events have shown them
    pictures        the heat map that goes with a grid's alert

This file imports nothing, because the process that runs `child.py` must stay small.
"""
