"""Build what the server, the nodes and a saved model must all derive alike from the schema."""
