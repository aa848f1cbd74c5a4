"""Using a saved model: predicting, scoring a new site, and exporting."""
