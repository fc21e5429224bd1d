"""Notifications: alerts that reach a person, through Apprise or Alertmanager.

This file imports nothing, because the process that runs `child.py` must stay small.
"""
