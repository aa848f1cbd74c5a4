"""How messages reach clients: in process, on Ray and on real SuperNodes alike."""
