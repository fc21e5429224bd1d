"""The running daemon: it joins the broker, the engine and the store, so that a crash loses nothing.

A batch's region state, outgoing messages and receipts are committed together. Only then are its
frames acknowledged. An outgoing message leaves the store when the broker has confirmed it.
"""
