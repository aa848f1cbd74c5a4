"""Cryptography protects what the server relays between nodes."""
