"""Edits: functions from `Media` to `Media` that write nothing.

Start with `tracks`, whose `cut_table` and `with_edit_list` are the two steps of nearly every edit, and
then `trim`. `levelling` and `tails` adjust the result so that FFmpeg plays it as its edit list says.
"""
