"""Feature files, label files and the transforms that compute features."""
