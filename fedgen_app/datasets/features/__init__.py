"""A site describes each kind of column, the server agrees on a feature, and that encodes it."""
