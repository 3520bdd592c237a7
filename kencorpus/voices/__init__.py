"""Speaker embeddings, and how they are grouped and compared."""
