"""Champions: promoting a model that won, and the folder and card that it gets. Nothing here needs torch."""
