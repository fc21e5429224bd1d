"""The running daemon: it joins the broker, the engine and the store, so that a crash loses nothing.

A batch's region state, outgoing messages and receipts are committed together. Only then are its
frames acknowledged. An outgoing message leaves the store when the broker has confirmed it.

    processor.py     engine, commits and outbox without I/O; a cluster's partition runs it too
    daemon.py        the loop that feeds a processor from MQTT; running.py sets it up
    commits.py       when to commit and to sync; store.py is the state folder
    outbox.py        messages on their way out; publications.py and homeassistant.py write them
    session.py       subscriptions and the daemon's own topics
    clock.py         the two clocks; listening.py says when the daemon is behind

receipts.py, backlog.py and marker.py each make up for one thing that brokers get wrong or leave
unsaid.
"""
