"""Setting up, serving and trying a SuperLink and its SuperNodes."""
