"""Messages reach clients in the same way in process, on Ray and on real SuperNodes."""
