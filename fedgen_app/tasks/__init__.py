"""One module per kind of label. `base.py` has the interface."""
