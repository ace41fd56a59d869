"""MP4, MOV and 3GP files."""
