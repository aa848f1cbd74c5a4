"""How each kind of column is described by a site, agreed by the server, and encoded."""
