"""`select`: running a JMESPath expression, and saying why it failed.

The library lets the errors of Python's operators out, and those name no value. So an expression
that has failed runs once more, in an interpreter that knows which step was at fault.
Import this module only for a source with `select`: jmespath takes a while to load.
"""

from collections.abc import Callable
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from unflap import InputError
from unflapd.payloads.documents import ABSENT, bare_value
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import quote

_TYPE_NAMES = {
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "an object",
    "array-number": "a list of numbers",
    "array-string": "a list of texts",
    "expref": "an expression such as &name",
}


def selector(expression: str) -> Callable[[Any], Any]:
    """A function from a document to what a JMESPath expression picks from it, or ABSENT."""
    try:
        compiled = jmespath.compile(expression)
        _check_calls(compiled.parsed)
    except (ValueError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"select {expression!r} is not valid JMESPath: {cause}") from None

    def select(document: Any) -> Any:
        try:
            value = compiled.search(document)
        except Exception:
            if document is None:
                return ABSENT  # a null that the expression has no use for is a missing reading
            fault = _find_fault(compiled.parsed, document)
            raise Refusal(fault.kind, f"select {expression!r} failed: {fault}") from None
        if value is None:
            return ABSENT
        return value

    return select


def _check_calls(node: Any) -> None:
    """The library looks a function up only when a message reaches the call."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name = node["value"]
        given = len(node["children"])
        if name not in Functions.FUNCTION_TABLE:
            raise ValueError(f"there is no function {name}()")
        wanted = Functions.FUNCTION_TABLE[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(wanted)}, not {given} arguments")
    for child in node["children"]:
        _check_calls(child)


def _find_fault(tree: Any, document: Any) -> Refusal:
    try:
        _FaultFinder().visit(tree, document)
    except Refusal as refusal:
        return refusal
    except RecursionError:
        return Refusal("select", "it has too many steps")
    return Refusal("select", f"it does not apply to {_describe(document)}")


class _FaultFinder(TreeInterpreter):
    """Raises a Refusal at the innermost step that fails."""

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().visit(node, *args, **kwargs)
        except (Refusal, RecursionError):
            raise
        except JMESPathTypeError as error:
            raise _wrong_type(error) from None
        except Exception:
            raise Refusal("select", self._cause(node, args[0])) from None

    def _cause(self, node: Any, value: Any) -> str:
        if node["type"] == "slice":
            return "the step of a slice cannot be 0"
        if node["type"] not in ("comparator", "function_expression"):
            return f"it does not apply to {_describe(value)}"
        operands = [self.visit(child, value) for child in node["children"]]
        if node["type"] == "comparator":
            return _not_comparable(*operands)
        if node["value"] in ("min_by", "max_by"):
            # They compare their keys without checking that those are of one type.
            items, key_of = operands
            keys = [key_of.visit(key_of.expression, item) for item in items]
            for key in keys:
                if isinstance(key, str) != isinstance(keys[0], str):
                    return _not_comparable(keys[0], key)
        given = " and ".join(map(_describe, operands))
        return f"{node['value']}() cannot work with {given}"


def _wrong_type(error: Any) -> Refusal:
    value = error.current_value
    wanted = " or ".join(_TYPE_NAMES.get(name, name) for name in error.expected_types)
    cause = f"{error.function_name}() takes {wanted}, but met {_describe(value)}"
    if value is None:
        return Refusal("field", cause)  # mostly because this message lacks the key
    return Refusal("select", cause + _advice(value))


def _not_comparable(left: Any, right: Any) -> str:
    cause = f"it compares {_describe(left)} with {_describe(right)}"
    return cause + _advice(left) + _advice(right)


def _advice(value: Any) -> str:
    if isinstance(value, str) and type(bare_value(value)) in (int, float):
        return "; to_number(…) reads text as a number, and a number in select is written like `10`"
    return ""


def _describe(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"the text {quote(value)}"
    if isinstance(value, int | float):
        digits = quote(value).replace("'", "")
        return f"the number {digits}"
    if isinstance(value, list | dict):
        return quote(value)
    return "an expression"
