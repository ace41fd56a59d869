"""Rebuilding the tables of a recording that has no `moov`, with a healthy file of the same device as a guide.

`recover` takes the steps in order. `reference` learns from the healthy file, and `body` finds the media in
the broken one. `scan` walks through that, with `pictures` to recognise video, and `pcm` sorts out the bytes
between. `trials` decodes a little, to test the reference and to tell `damage` what is spoilt. `pace` infers
the times, and `tracks` makes the result.
"""
