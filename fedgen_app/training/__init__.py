"""Local training and scoring. Needs only torch and numpy, and never touches Flower or a file."""

import os

# MKL rounds differently by memory alignment and thread count unless told this before its first
# call. Training magnifies rounding, so a client's result would depend on its place in a stack.
os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")
