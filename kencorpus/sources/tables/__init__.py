"""Lists and manifests as tables: one reader, one set of column names, units and speaker keys."""
