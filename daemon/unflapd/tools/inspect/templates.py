"""Translating Home Assistant's simple value templates into settings, without running any.

The simple end of Jinja is also valid Python, so Python's parser makes the tree, and patterns pick
out a path into the JSON and perhaps one test on it. Whatever else a template does, such as
arithmetic, makes it not simple: half a translation would give wrong alerts.
"""

import ast
import re
import warnings

from unflapd.payloads.words import word_of
from unflapd.tools.inspect.entities import Settings, reading_of_pair

_LONGEST = 500
_EXPRESSION = re.compile(r"\{\{-?(.*?)-?\}\}", re.DOTALL)
_IF_BLOCK = re.compile(
    r"\{%-?\s*if\b(.*?)-?%\}([^{]*)\{%-?\s*else\s*-?%\}([^{]*)\{%-?\s*endif\s*-?%\}", re.DOTALL
)
# Filters that leave a reading as unflap would take it anyway.
_HARMLESS = ("float", "int", "round", "bool", "string", "lower", "upper", "trim")
_CONSTANTS = {"true": True, "false": False, "none": None}


class NotSimple(Exception):
    pass


def read_value(template: str) -> Settings:
    """The settings for a template that only picks a value. Raises NotSimple."""
    return _field(_parse(template))


def read_switch(template: str, on: object, off: object) -> Settings:
    """The settings for a template whose results are `on` and `off`. Raises NotSimple."""
    match tree := _parse(template):
        case ast.IfExp(test, body, orelse):
            results = _literal(body), _literal(orelse)
        case ast.Compare() | ast.UnaryOp():
            test, results = tree, (True, False)
        case _:
            return _field(tree) | reading_of_pair(on, off)
    wanted = [word_of(on), word_of(off)]
    if list(map(word_of, results)) == wanted:
        return _test(test)
    if list(map(word_of, results)) == wanted[::-1]:
        return _negated(_test(test))
    raise NotSimple


def _parse(template: str) -> ast.expr:
    template = template.strip() or "{{ value }}"
    if len(template) > _LONGEST:
        raise NotSimple
    if block := _IF_BLOCK.fullmatch(template):
        code = f"{block[2].strip()!r} if ({block[1]}) else {block[3].strip()!r}"
    elif expression := _EXPRESSION.fullmatch(template):
        code = f"({expression[1]})"
    else:
        raise NotSimple
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise NotSimple from None


def _test(tree: ast.expr) -> Settings:
    """The settings under which the test's truth is on."""
    match tree:
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(_test(operand))
        case ast.Compare(left, [operator], [right]):
            test = _field(left) | _compared(operator, right)
            negative = isinstance(operator, ast.NotEq | ast.NotIn | ast.Lt | ast.LtE)
            return _negated(test) if negative else test
    return _field(tree)


def _negated(settings: Settings) -> Settings:
    others = {key: value for key, value in settings.items() if key != "invert"}
    return others if "invert" in settings else others | {"invert": True}


def _compared(operator: ast.cmpop, right: ast.expr) -> Settings:
    match operator, right:
        case ast.Eq() | ast.NotEq(), _:
            return {"on": [word_of(_literal(right))]}
        case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items):
            return {"on": [word_of(_literal(item)) for item in items]}
        case ast.Gt() | ast.LtE() | ast.GtE() | ast.Lt(), _:
            limit = _literal(right)
            if isinstance(limit, int | float) and abs(limit) < 1e12:
                # A reading that equals the threshold counts for neither side, so step off it.
                step = 0.001 if isinstance(operator, ast.Gt | ast.LtE) else -0.001
                return {"threshold": round(limit + step, 9)}
    raise NotSimple


def _literal(tree: ast.expr) -> object:
    match tree:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    raise NotSimple


def _field(tree: ast.expr) -> Settings:
    match tree:
        case ast.BinOp(value, ast.BitOr(), ast.Name(name) | ast.Call(ast.Name(name))):
            if name not in (*_HARMLESS, "default", "is_defined"):
                raise NotSimple
            return _field(value)
        case ast.Name("value" | "value_json"):
            return {}
    return {"field": ".".join(_path(tree))}


def _path(tree: ast.expr) -> list[str]:
    match tree:
        case ast.Name("value_json"):
            return []
        case ast.Call(ast.Attribute(parent, "get"), [ast.Constant(str(key)), *_]):
            return [*_path(parent), key]
        case ast.Attribute(parent, key):
            return [*_path(parent), key]
        case ast.Subscript(parent, ast.Constant(str() | int() as index)):
            return [*_path(parent), str(index)]
    raise NotSimple
