"""Edits: functions from `Media` to `Media` that write nothing.

Start with `tracks`, whose `cut_table` and `with_edit_list` are the two steps of nearly every edit, and
then `trim` and `concat`, which work track by track with `cutting` and `joining`. `levelling` and `tails`
adjust the result so that FFmpeg plays it as its edit list says, and `portable` so that it needs none.
"""
