"""Turn the public data sets, which `public://NAME/FILE` names, into ordinary files."""
