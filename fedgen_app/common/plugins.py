"""Load a user's own class from `package.module:Name` or `path/to/file.py:Name`."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError, suggest, wrap_errors


def is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def resolve(import_path: str, folder: Path) -> str:
    """Make the path absolute if its code lies under `folder`, so that any process can import it."""
    if not is_import_path(import_path):
        return import_path
    module, name = split(import_path)
    if module.endswith(".py"):
        return f"{(folder / Path(module).expanduser()).resolve()}:{name}"
    stem = folder.joinpath(*module.split("."))
    for file in (Path(f"{stem}.py"), stem / "__init__.py"):
        if file.is_file():
            return f"{file.resolve()}:{name}"
    return import_path


def load(import_path: str) -> Callable[..., Any]:
    """Import and return the class or function that the path names."""
    source, name = split(import_path)
    with wrap_errors(f"Cannot import '{import_path}'"):
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    if not callable(factory := getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[:1] != "_"]
        raise FedGenError(f"{source} has no class or function '{name}'. {suggest(name, public)}")
    return factory


def keyword_arguments(
    factory: Callable[..., Any], options: Mapping[str, Any], origin: str
) -> dict[str, Any]:
    """Return `options` from the settings as keyword arguments, refusing any `factory` lacks."""
    parameters = inspect.signature(factory).parameters
    arguments = {name.replace("-", "_"): value for name, value in options.items()}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    if unknown := [name for name in options if name.replace("-", "_") not in parameters]:
        accepted = [parameter.replace("_", "-") for parameter in parameters]
        advice = suggest(unknown[0], accepted) if accepted else "It takes none."
        raise FedGenError(f"Unknown key '{unknown[0]}' in {origin}. {advice}")
    return arguments


def split(import_path: str) -> tuple[str, str]:
    """Return the module or file, and the name in it."""
    module, _, name = import_path.rpartition(":" if ":" in import_path else ".")
    if not module or not name.isidentifier() or name == "py":
        raise FedGenError(
            f"'{import_path}' is not an import path. Write module:Name or path/to/file.py:Name."
        )
    return module, name


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise FedGenError(
            f"There is no module '{name}'. Install it, or put its file beside the config file."
        ) from None


def import_root(file: Path) -> Path:
    """Return the folder above the file's package, or its own folder if it has none."""
    if not file.is_file():
        raise FedGenError(f"There is no file {file}. Paths are relative to the config file.")
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def _import_file(file: Path) -> Any:
    # Importing from the root of its package lets the file import its sibling modules.
    root = import_root(file)
    path = file.parent if file.stem == "__init__" else file.with_suffix("")
    if str(root) not in sys.path:
        sys.path.append(str(root))
    module = importlib.import_module(".".join(path.relative_to(root).parts))
    if module.__file__ is None or Path(module.__file__).resolve() != file.resolve():
        raise FedGenError(f"Python already has a module '{module.__name__}'. Rename {file}.")
    return module
