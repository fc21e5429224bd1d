"""Translating Home Assistant's simple value templates into settings, without running any.

The simple end of Jinja is also valid Python, so Python's parser makes the tree, and patterns pick
out a path into the JSON and perhaps one test or table on it. Whatever else a template does, such
as arithmetic, makes it not simple: half a translation would give wrong alerts.
"""

import ast
import re
import warnings

from unflapd.payloads.words import word_of
from unflapd.tools.inspect.entity import Settings
from unflapd.tools.inspect.states import read_pair

_LONGEST = 1000
_EXPRESSION = re.compile(r"\{\{-?(.*?)-?\}\}", re.DOTALL)
_IF_BLOCK = re.compile(
    r"\{%-?\s*if\b(.*?)-?%\}([^{]*)\{%-?\s*else\s*-?%\}([^{]*)\{%-?\s*endif\s*-?%\}", re.DOTALL
)
# Filters that leave a reading as unflap would take it anyway.
_HARMLESS = ("float", "int", "round", "bool", "string", "lower", "upper", "trim")
_TESTS = ast.IfExp | ast.Compare | ast.UnaryOp
_CONSTANTS = {"true": True, "false": False, "none": None}


class NotSimple(Exception):
    pass


def read_value(template: str) -> tuple[Settings, dict[str, str]]:
    """The settings for a template that picks a value, and the table in which it looks that up.

    Z-Wave JS UI has such tables, from an alarm's numbers to words. Raises NotSimple.
    """
    tree = _unfiltered(_parse(template))
    match tree:
        case ast.Subscript(ast.Dict(keys, values), value):
            pairs = zip(keys, values, strict=True)
            return _field(value), {word_of(_literal(k)): str(_literal(v)) for k, v in pairs}
    return _field(tree), {}


def read_switch(template: str, on: object, off: object) -> Settings:
    """The settings for a template whose results are `on` and `off`. Raises NotSimple."""
    tree = _parse(template)
    if not isinstance(tree, _TESTS):
        return _field(tree) | read_pair(on, off)
    # A result that is neither leaves the entity as it was, which no setting does.
    settings = _gives(tree, on)
    if _gives(tree, off) != _negated(settings):
        raise NotSimple
    return settings


def read_match(template: str, result: object) -> Settings:
    """The settings under which it is on that a template gives this result. Raises NotSimple."""
    tree = _parse(template)
    if isinstance(tree, _TESTS):
        return _gives(tree, result)
    return _field(tree) | {"on": [word_of(result)]}


def _gives(tree: ast.expr, result: object) -> Settings:
    match tree:
        case ast.IfExp(test, body, orelse):
            results = [word_of(_literal(body)), word_of(_literal(orelse))]
        case _:
            test = tree
            results = ["true", "false"]
    if results.count(word_of(result)) != 1:
        raise NotSimple
    return _test(test) if results[0] == word_of(result) else _negated(_test(test))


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


def _literal(tree: ast.expr | None) -> object:
    match tree:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    raise NotSimple


def _unfiltered(tree: ast.expr) -> ast.expr:
    match tree:
        case ast.BinOp(value, ast.BitOr(), ast.Name(name) | ast.Call(ast.Name(name))):
            if name not in (*_HARMLESS, "default", "is_defined"):
                raise NotSimple
            return _unfiltered(value)
    return tree


def _field(tree: ast.expr) -> Settings:
    match tree := _unfiltered(tree):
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
