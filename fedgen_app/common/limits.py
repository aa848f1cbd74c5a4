"""Input beyond these sizes is refused at once. `docs/own-data.md` lists them."""

COLUMNS = 20_000
CLASSES = 2_000
CATEGORIES = 5_000  # common values in one column
INPUTS = 200_000  # of the network, once every column is encoded
STEPS = 20_000  # in a sequence that a network reads raw
CLIENTS = 100_000
CELL_CHARACTERS = 10_000_000
CONFIG_BYTES = 2_000_000
CONFIG_DEPTH = 20
CONFIG_VALUES = 200_000
