"""Which items make up each step of an epoch. Nothing here reads a file."""
