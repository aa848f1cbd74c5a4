"""These modules find the clients in the files, and turn their rows into split examples."""
