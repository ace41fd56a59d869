"""Work on a whole corpus, cut into parts that run anywhere, are published one by one, and are merged."""
