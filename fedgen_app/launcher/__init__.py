"""Run Flower's processes so that only approved code runs, and no other account can reach them."""
