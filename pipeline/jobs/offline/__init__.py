"""Running any callable over a corpus, a chunk of frames at a time, into one file per item and output."""
