"""From a client's recordings to a network's inputs. Whatever holds rows runs only on nodes."""
