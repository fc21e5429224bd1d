"""Scorers turn frames into one cost for each state."""
