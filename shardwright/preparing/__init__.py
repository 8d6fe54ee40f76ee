"""Turns a call into a job, on the launcher, before anything is written."""
