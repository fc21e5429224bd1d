"""Recordings through the daemon's own engine, and online decisions against offline ones."""
