"""The writers and the readers of `summary.json` share these constants."""

UNSEEN_SITES, OWN_TEST_ROWS = "unseen-sites", "own-test-rows"  # `test_scope`
# A feature counts as masked when less than this share of it reaches the network.
SUPPRESSED_BELOW = 0.05
