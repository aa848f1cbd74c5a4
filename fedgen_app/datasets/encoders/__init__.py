"""Frozen pretrained models turn texts and images into vectors."""
