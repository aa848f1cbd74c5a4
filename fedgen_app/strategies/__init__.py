"""The server side: Flower strategies, and the one round loop that drives any of them."""
