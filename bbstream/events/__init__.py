"""Raw records in, accepted columns and rejects out. Nothing here opens a file or a topic."""
