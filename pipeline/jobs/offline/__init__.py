"""Offline evaluation: any callable over a corpus, a chunk of frames at a time, into files.

Start at `evaluator.py`. It has `reading.py` read the items in pieces, `chunks.py` cut those to the model's
size, and `outputs.py` name and write a file for each item and output.
"""
