"""What the tests say that they cover."""

import ast

from support.programs import REPOSITORY


def calls_of(function):
    """The positional arguments of each call in any test, where they are plain constants."""
    for path in (REPOSITORY / "tests").rglob("*.py"):
        source = path.read_text()
        for node in ast.walk(ast.parse(source)) if f"{function}(" in source else ():
            is_wanted = isinstance(node, ast.Call) and getattr(node.func, "id", "") == function
            if is_wanted and all(isinstance(each, ast.Constant) for each in node.args):
                yield tuple(each.value for each in node.args)
