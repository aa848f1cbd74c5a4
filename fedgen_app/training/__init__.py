"""This package trains and scores locally. It needs only torch and numpy, and touches no file."""

import os

# MKL rounds differently by memory alignment and thread count unless told this before its first
# call. Training magnifies rounding, so a client's result would depend on its index in a stack.
os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")
