"""Translating Home Assistant's simple value templates into settings, without running any.

The simple end of Jinja is also valid Python, so Python's parser makes the tree, and patterns pick
out a path into the JSON and perhaps one test or table on it. Whatever else a template does, such
as arithmetic, makes it not simple: half a translation would give wrong alerts.
"""

import ast
import re
import warnings

from unflapd.payloads.words import word_of
from unflapd.tools.inspect.entity import SourceSettings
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


def read_value(template: str) -> tuple[SourceSettings, dict[str, str]]:
    """The settings for a template that picks a value, and the table in which it looks that up.

    Z-Wave JS UI has such tables, from an alarm's numbers to words. Raises NotSimple.
    """
    tree = _unfiltered(_parse(template))
    match tree:
        case ast.Subscript(ast.Dict(keys, values), value):
            table = {}
            for key, text in zip(keys, values, strict=True):
                table[word_of(_literal(key))] = str(_literal(text))
            return _field(value), table
    return _field(tree), {}


def read_switch(template: str, on: object, off: object) -> SourceSettings:
    """The settings for a template whose results are `on` and `off`. Raises NotSimple."""
    tree = _parse(template)
    if not isinstance(tree, _TESTS):
        return _field(tree) | read_pair(on, off)
    # A result that is neither leaves the entity as it was, which no setting does.
    settings = _gives(tree, on)
    if _gives(tree, off) != _negated(settings):
        raise NotSimple
    return settings


def read_match(template: str, result: object) -> SourceSettings:
    """The settings that read a payload as on if the template gives `result`. Raises NotSimple."""
    tree = _parse(template)
    if isinstance(tree, _TESTS):
        return _gives(tree, result)
    return _field(tree) | {"on": [word_of(result)]}


def _gives(tree: ast.expr, result: object) -> SourceSettings:
    match tree:
        case ast.IfExp(test, body, orelse):
            if_true = word_of(_literal(body))
            if_false = word_of(_literal(orelse))
        case _:
            test = tree
            if_true = "true"
            if_false = "false"
    if if_true == if_false or word_of(result) not in (if_true, if_false):
        raise NotSimple
    if word_of(result) == if_true:
        return _test(test)
    return _negated(_test(test))


def _parse(template: str) -> ast.expr:
    template = template.strip() or "{{ value }}"
    if len(template) > _LONGEST:
        raise NotSimple
    block = _IF_BLOCK.fullmatch(template)
    expression = _EXPRESSION.fullmatch(template)
    if block:
        test, if_true, if_false = block.groups()
        code = f"{if_true.strip()!r} if ({test}) else {if_false.strip()!r}"
    elif expression:
        code = f"({expression[1]})"
    else:
        raise NotSimple
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise NotSimple from None


def _test(tree: ast.expr) -> SourceSettings:
    """The settings that read a payload as on if it passes the test."""
    match tree:
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(_test(operand))
        case ast.Compare(left, [operator], [right]):
            test = _field(left) | _compared(operator, right)
            if isinstance(operator, ast.NotEq | ast.NotIn | ast.Lt | ast.LtE):
                return _negated(test)
            return test
    return _field(tree)


def _negated(settings: SourceSettings) -> SourceSettings:
    negated = dict(settings)
    if not negated.pop("invert", False):
        negated["invert"] = True
    return negated


def _compared(operator: ast.cmpop, right: ast.expr) -> SourceSettings:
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


def _field(tree: ast.expr) -> SourceSettings:
    tree = _unfiltered(tree)
    match tree:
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
