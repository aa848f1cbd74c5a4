"""Read and write YAML within limits, keeping names as text and reading 1e-3 as a number."""

import re
from collections.abc import Callable, Hashable
from typing import Any

import yaml

from fedgen_app.common import limits
from fedgen_app.common.errors import FedGenError

# PyYAML follows YAML 1.1, where 1e-3 is text.
EXPONENT = ("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)
TEXT, NULL, MERGE = (f"tag:yaml.org,2002:{name}" for name in ("str", "null", "merge"))
# PyYAML's errors have no codes, so advice is chosen by a fragment of the message.
ADVICE = {
    "alias": " Put a value that starts with * in quotes.",
    "'\\t'": " Indent with spaces, not tabs.",
    "escape": " Write paths with / or in 'single quotes'.",
    "mapping values": " Check the indentation, and put a value that holds ': ' in quotes.",
}

# Web pages and word processors paste no-break spaces, which YAML takes for letters.
_PASTED_SPACES = re.compile("(?:^|(?<=:))[ \u00a0]*\u00a0", re.MULTILINE)

IsName = Callable[[str], bool]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuse a repeated key, whose first value PyYAML would silently drop."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"'{key.value}' is given twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def fetch_more_tokens(self) -> None:
        # The scanner's time grows with the square of the depth, so this cannot wait for its end.
        if self.flow_level + len(self.indents) > limits.CONFIG_DEPTH:
            raise _too_deep()
        super().fetch_more_tokens()


class _Dumper(yaml.SafeDumper):
    """This dumper quotes text such as 1e3, which the loader would read as a number."""


_Loader.add_implicit_resolver(*EXPONENT)
_Dumper.add_implicit_resolver(*EXPONENT)


def parse_yaml(text: str | bytes, origin: str, is_name: IsName = lambda key: False) -> Any:
    """Parse YAML. Values whose dotted key `is_name` stay text, as `No` and `007` name columns."""
    if len(text) > limits.CONFIG_BYTES:
        raise FedGenError(f"{origin} is over {limits.CONFIG_BYTES:,} bytes. Is it a config?")
    try:
        text = _decode(text) if isinstance(text, bytes) else text
        loader = _Loader(_PASTED_SPACES.sub(lambda match: " " * len(match[0]), text))
        root = loader.get_single_node()
        if root is None:
            return None
        _tag_names(root, is_name)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{error.context} {error.problem}"
        advice = next((fix for words, fix in ADVICE.items() if words in message), "")
        raise FedGenError(f"{origin}{line}: not valid YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, UnicodeError):
        raise FedGenError(f"{origin} is not readable as text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise FedGenError(f"{origin}: not valid YAML: {error}.") from None


def format_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def format_inline(value: Any) -> str:
    """Return one line of YAML, which reads back as `value` after any key."""
    text = yaml.dump(
        [value], Dumper=_Dumper, allow_unicode=True, default_flow_style=True, width=float("inf")
    )
    return " ".join(text.strip()[1:-1].splitlines())


def _decode(content: bytes) -> str:
    if content.isascii():
        return content.decode()
    from fedgen_app.common import decoding  # slow to import, and most configs are ASCII

    if not (decoded := decoding.decode(content, decoding.USUAL_ENCODINGS)):
        raise UnicodeError
    return decoded.unicode_markup or ""


def _tag_names(root: yaml.Node, is_name: IsName) -> None:
    """Tag names as text and check the limits, following aliases, which can expand to billions."""
    pending, visited = [(root, "", 0)], 0
    while pending:
        node, key, depth = pending.pop()
        visited += 1
        if depth > limits.CONFIG_DEPTH:
            raise _too_deep()
        if visited > limits.CONFIG_VALUES:
            raise ValueError(f"it holds over {limits.CONFIG_VALUES:,} values; shorten it")
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                inner = key if name.tag == MERGE else f"{key}.{name.value}".lstrip(".")
                if name.tag != MERGE and isinstance(name, yaml.ScalarNode) and is_name(f"{key}.*"):
                    name.tag = TEXT
                pending += [(name, "", depth + 1), (value, inner, depth + 1)]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, key, depth + 1) for item in node.value]
        elif node.tag != NULL and is_name(key):
            node.tag = TEXT


def _too_deep() -> ValueError:
    return ValueError(f"it is nested over {limits.CONFIG_DEPTH} levels deep; flatten it")
