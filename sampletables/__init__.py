"""Count, rewrite and stream MP4 and WAV files from their sample tables."""
