"""Edits: functions from `Media` to `Media` that write nothing."""
