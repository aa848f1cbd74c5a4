"""Each kind of label has its own module. `base.py` has the interface."""
