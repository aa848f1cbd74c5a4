"""Use a saved model to predict, to score a new site, or to export."""
