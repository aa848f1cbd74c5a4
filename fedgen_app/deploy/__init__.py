"""Set up, serve and try a SuperLink and its SuperNodes."""
