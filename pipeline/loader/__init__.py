"""Running a plan: workers, prefetch, batches and the saved position."""
