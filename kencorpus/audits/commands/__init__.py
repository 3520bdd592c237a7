"""Turns the commands in remedies, which are written with SOURCE and OUT, into ones that a user can paste."""
