"""Sites profile their columns, and the server infers from that how each is read."""
