"""Judging decisions against labels."""
