"""Works out what a source does not state plainly: its columns, splits, languages and texts."""
