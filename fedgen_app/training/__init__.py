"""Local training and scoring. Needs only torch and numpy, and never touches Flower or a file."""
