"""What to look for in Python's syntax tree. Each check says what is wrong with a node, if any."""

import ast
import re

SECRET_NAME = re.compile(r"(password|secret|token|api_key)$", re.IGNORECASE)


def built_at_run_time(text: ast.expr) -> bool:
    match text:
        case ast.JoinedStr() | ast.BinOp() | ast.Call(func=ast.Attribute(attr="format")):
            return any(isinstance(node, ast.Name) for node in ast.walk(text))
    return False


def security(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="eval" | "exec" as name)):
            return f"`{name}` runs its argument as code"
        case ast.Call(func=ast.Attribute(attr="execute"), args=[sql, *_]) if built_at_run_time(sql):
            return "SQL is built from values; pass them as parameters"
        case ast.keyword(arg="shell", value=ast.Constant(value=True)):
            return "A shell reads this command; pass a list of arguments"
        case ast.keyword(arg="verify", value=ast.Constant(value=False)):
            return "The server's certificate is not checked"
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
            if text and SECRET_NAME.search(name):
                return f"`{name}` is a secret in the source"
    return None


def bugs(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            defaults = [*node.args.defaults, *node.args.kw_defaults]
            if any(isinstance(default, ast.List | ast.Dict | ast.Set) for default in defaults):
                return f"All calls of `{node.name}` share one mutable default"
        case ast.ExceptHandler(type=None, body=[*_, last]) if not isinstance(last, ast.Raise):
            return "A bare `except` hides every error, even Ctrl-C"
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(value=value)]):
            if type(value) in (str, bytes, int, float):
                return "`is` compares identity; use `==` for a literal"
    return None
