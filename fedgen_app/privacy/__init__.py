"""Cryptography that protects what the server relays between nodes."""
