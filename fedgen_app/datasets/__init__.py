"""This package turns a client's files into a network's inputs. Rows are held only on nodes."""
