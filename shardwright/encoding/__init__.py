"""Turns rows into samples: loads their files, decodes them, and survives those that crash."""
