"""Write docs/api.md from the public signatures and docstrings. With --check, only compare.

The source is parsed, never imported, so the page is the same on every Python and without Bob.
"""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from textwrap import indent

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
PACKAGES = {"herml_plugin": ROOT, "herml_protocols": ROOT / "protocols"}
HEAD = """# API reference

`python scripts/api_reference.py` writes this page from the source, so edit the docstrings instead.
[Python](python.md) and [Writing a plugin](plugins.md) introduce these names with examples.
"""
_MARKS = {
    "classmethod": "of the class",
    "staticmethod": "of the class",
    "abstractmethod": "required",
}
_HOSTS_OWN = "For the host"  # how the docstring of a member that is not public begins
_PROPERTIES = {"property", "cached_property"}
_WIDTH = 100


@cache
def parse(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


def public_modules() -> Iterator[tuple[str, Path]]:
    for package, folder in PACKAGES.items():
        yield package, folder / package / "__init__.py"
    for path in sorted((PACKAGES["herml_protocols"] / "herml_protocols").glob("[!_]*.py")):
        yield f"herml_protocols.{path.stem}", path


def name_of(node: ast.AST) -> str:
    """The name that a statement defines, if it defines one."""
    match node:
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.AnnAssign(target=ast.Name(id=name))
            | ast.Assign(targets=[ast.Name(id=name)])
        ):
            return name
    return ""


def public_names(path: Path) -> list[str]:
    """Those in `__all__` and the hooks or, with no `__all__`, all that the module defines."""
    body = parse(path).body
    defined = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    for node in body:
        if isinstance(node, ast.Assign) and name_of(node) == "__all__":
            hooks = [each.name for each in defined if each.name.startswith("herml_")]
            return [*ast.literal_eval(node.value), *hooks]
    return [each.name for each in defined if not each.name.startswith("_")]


def documented(body: list[ast.stmt]) -> dict[str, tuple[ast.stmt, str]]:
    """Each definition with its docstring, which for an attribute is the string that follows it."""
    found: dict[str, tuple[ast.stmt, str]] = {}
    for node, following in pairwise([*body, ast.Pass()]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node, ast.get_docstring(node) or ""
        elif name := name_of(node):
            found[name] = node, ast.get_docstring(ast.Module([following], [])) or ""
    return found


def definition(path: Path, name: str) -> tuple[ast.stmt, str]:
    """Follows the package's own imports to where a name is defined."""
    if found := documented(parse(path).body).get(name):
        return found
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    home = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                    file = home / "__init__.py" if home.is_dir() else home.with_suffix(".py")
                    return definition(file, alias.name)
    raise LookupError(f"{path} neither defines nor imports {name}.")


def signature(node: ast.stmt, name: str = "") -> str:
    """As a caller writes it: with no `self`, and a constructor under the `name` of its class."""
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        return f"class {node.name}({bases})" if bases else f"class {node.name}"
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    returns = ast.unparse(node.returns) if node.returns else "Any"
    if _PROPERTIES.intersection(map(ast.unparse, node.decorator_list)):
        return f"{node.name}: {returns}"
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    return f"{name}({parameters})" if name else f"{node.name}({parameters}) -> {returns}"


def in_lines(call: str) -> str:
    """A long signature with a line for each parameter."""
    if len(call) <= _WIDTH or not (parts := re.fullmatch(r"(\w+\()(.*)(\)(?: -> .*)?)", call)):
        return call
    # Before each "*", "**name" or "name:", which no annotation holds.
    lines = re.split(r", (?=\*|\w+:)", parts[2])
    return parts[1] + "".join(f"\n    {line}," for line in lines) + "\n" + parts[3]


def markdown(docstring: str) -> Iterator[str]:
    """Its paragraphs. Examples and indented lists keep their layout."""
    for paragraph in filter(None, docstring.split("\n\n")):
        if re.search(r"^(>>>|    )", paragraph, re.MULTILINE):
            yield f"```text\n{paragraph}\n```"
        else:
            yield paragraph.replace("::", ":")


def entry(node: ast.stmt, docstring: str) -> Iterator[str]:
    if not isinstance(node, ast.ClassDef):
        yield f"```py\n{in_lines(signature(node))}\n```"
        yield from markdown(docstring)
        return
    members = documented(node.body)
    heads = [signature(node)]
    if constructor := members.get("__init__"):
        heads.append(in_lines(signature(constructor[0], node.name)))
    yield "```py\n{}\n```".format("\n".join(heads))
    yield from markdown(docstring)
    yield from markdown(constructor[1] if constructor else "")
    items = [
        item(member, text)
        for name, (member, text) in members.items()
        if not name.startswith("_") and not text.startswith(_HOSTS_OWN)
    ]
    yield from ["\n".join(items)] * bool(items)


def item(member: ast.stmt, docstring: str) -> str:
    """One member of a class, as an item of a list."""
    decorators = map(ast.unparse, getattr(member, "decorator_list", ()))
    marks = [_MARKS[name] for name in decorators if name in _MARKS]
    head = f"- `{signature(member)}`" + f" ({', '.join(marks)})" * bool(marks)
    first, *rest = list(markdown(docstring)) or [""]
    blocks = [f"{head} {' '.join(first.split())}".rstrip(), *(indent(each, "  ") for each in rest)]
    return "\n\n".join(blocks)


def reference() -> str:
    blocks = [HEAD.strip()]
    homes: dict[ast.stmt, str] = {}
    for module, path in public_modules():
        blocks += [f"## `{module}`", *markdown(ast.get_docstring(parse(path)) or "")]
        for name in public_names(path):
            node, docstring = definition(path, name)
            blocks.append(f"### `{name}`")
            if homes.setdefault(node, module) == module:
                blocks += entry(node, docstring)
            else:
                blocks.append(f"The same as `{homes[node]}.{name_of(node)}`.")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(reference(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != reference():
        sys.exit("docs/api.md is stale. Run: python scripts/api_reference.py")
