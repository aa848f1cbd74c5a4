"""Public data sets, which `public://NAME/FILE` names. They become ordinary files."""
