"""From events to the broker, so that a crash loses nothing.

A batch's region state, outgoing messages and receipts are committed together. Only then are its
frames acknowledged. An outgoing message leaves the store when the broker has confirmed it.
"""
