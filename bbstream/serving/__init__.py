"""Many pipelines in one process, and what HTTP shows of them."""
