"""Finds out what a name in the user's file is from the file's syntax tree, since a check must run no user code."""

import ast
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from runner.errors import choose_from

# An imported, decorated or computed name is "unknown" until the file has been run.
DefinitionKind: TypeAlias = Literal["function", "class", "unknown"]
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Parameters(NamedTuple):
    """The parameters of a function, or those of a method after `self`."""

    positional: list[str]
    by_keyword: list[str]
    required: list[str]
    takes_any_positional: bool
    takes_any_keyword: bool

    @classmethod
    def of(cls, args: ast.arguments, is_method: bool = False) -> "Parameters":
        positional = [each.arg for each in (*args.posonlyargs, *args.args)]
        first = 1 if is_method else 0
        required = positional[first : len(positional) - len(args.defaults)]
        required += [each.arg for each, default in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not default]
        by_keyword = positional[max(len(args.posonlyargs), first) :] + [each.arg for each in args.kwonlyargs]
        return cls(positional[first:], by_keyword, required, bool(args.vararg), bool(args.kwarg))

    def problem_with(self, keywords: Mapping[str, str]) -> str | None:
        """Says why a call with an input and these keywords would fail, if it would. `keywords` are by value name."""
        if not self.positional and not self.takes_any_positional:
            return "has no parameter for its input; give it one"
        first = self.positional[:1]
        free = [each for each in self.by_keyword if each not in first]
        for name, word in keywords.items():
            if word in first and word in self.by_keyword:
                return f"gets its input as '{word}', so it cannot get the value '{name}' too; rename that parameter"
            if word not in free and not self.takes_any_keyword:
                unused = [each for each in free if each not in keywords.values()]
                advice = f"it has {', '.join(unused)}" if unused else "add one"
                return f"has no parameter '{word}' for the value '{name}'; {advice}"
        if missing := [each for each in self.required if each not in (*first, *keywords.values())]:
            return f"gets nothing for its parameter '{missing[0]}'; name that value in 'with'"
        return None


class Definition(NamedTuple):
    """What a file's text shows of one of its names."""

    kind: DefinitionKind
    parameters: Parameters | None = None  # Those of the function, or of the class's `__call__`.
    class_problem: str | None = None  # Why the class cannot be used as a stage.


def read_tree(path: Path) -> ast.Module:
    """Raises OSError, or SyntaxError if the file is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The executor shows them, when it loads the file.
            return ast.parse(path.read_bytes())
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply") from None


def advice_if_absent(tree: ast.Module, name: str) -> str | None:
    """Returns advice on what else to name if the file cannot define `name`, and otherwise None."""
    mentioned = {getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "asname", "id")}
    if mentioned & {name, "*"}:
        return None
    return choose_from(name, [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)])


def definition_of(tree: ast.Module, name: str) -> Definition:
    if any(isinstance(node, ast.Global) and name in node.names for node in ast.walk(tree)):
        return Definition("unknown")
    statement = _last_to_bind(tree.body, name)
    if args := _arguments(statement):
        return Definition("function", Parameters.of(args))
    if not isinstance(statement, ast.ClassDef) or statement.decorator_list:
        return Definition("unknown")
    call, init = (_last_to_bind(statement.body, method) for method in ("__call__", "__init__"))
    if call is None and not statement.bases:
        return Definition("class", class_problem="has no __call__ method to call on each frame")
    if (args := _arguments(init)) and (required := Parameters.of(args, is_method=True).required):
        return Definition("class", class_problem=f"is made without arguments, so '{required[0]}' needs a default")
    return Definition("class", Parameters.of(args, is_method=True) if (args := _arguments(call)) else None)


def _arguments(statement: ast.stmt | None) -> ast.arguments | None:
    """Returns the parameters that a statement declares, if it is a plain `def` or assigns a lambda."""
    if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
        return statement.args
    if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Lambda):
        return statement.value.args
    return None


def _last_to_bind(body: list[ast.stmt], name: str) -> ast.stmt | None:
    return next((statement for statement in reversed(body) if {name, "*"} & set(_bound_names(statement))), None)


def _bound_names(statement: ast.stmt) -> Iterator[str]:
    """Yields the names that a statement may bind in its own scope, and `*` for an import of all names."""
    nodes: list[ast.AST] = [statement]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif name := getattr(node, "asname", None) or getattr(node, "name", None):
            yield name
        if not isinstance(node, _SCOPES):
            nodes += ast.iter_child_nodes(node)
