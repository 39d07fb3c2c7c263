"""Adds the tests of one Python file to another, and removes or rebinds nothing there."""

import ast


def with_tests_of(added: bytes, existing: bytes) -> bytes | None:
    """None if `existing` cannot be read, or gives one of the added names another meaning."""
    try:
        ours, theirs = ast.parse(added), ast.parse(existing)
    except (SyntaxError, ValueError):
        return None
    ending = b"\r\n" if b"\r\n" in existing else b"\n"
    source = [line + ending for line in added.splitlines()]
    definitions = [node for node in ours.body if not _is_import(node) and not _is_main(node)]
    tests = b"".join(source[_start(definitions[0]) : definitions[-1].end_lineno])
    if tests in existing:
        return existing
    taken = _meanings(theirs.body)
    if any(_rebinds(node, taken) for node in ours.body):
        return None
    imports = []
    for node in filter(_is_import, ours.body):
        if not _meanings([node]).keys() <= taken.keys():
            imports += source[_start(node) : node.end_lineno]
    lines = existing.splitlines(keepends=True)
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += ending
    main = next(filter(_is_main, theirs.body), None)
    if main:
        lines.insert(_start(main), tests + ending * 2)
    else:
        lines.append(ending * 2 + tests)
    lines.insert(_end_of_imports(theirs, main), b"".join(imports))
    return b"".join(lines)


def _rebinds(node: ast.stmt, taken: dict[str, str]) -> bool:
    """Whether it binds a taken name, other than by the same import again."""
    for name, meaning in _meanings([node]).items():
        if name in taken and (not meaning or taken[name] != meaning):
            return True
    return False


def _end_of_imports(module: ast.Module, main: ast.stmt | None) -> int:
    """The last line of the last import above the main block; 0 if there is none."""
    end = 0
    for node in filter(_is_import, module.body):
        if not main or node.lineno < main.lineno:
            end = node.end_lineno or 0
    return end


def _meanings(nodes: list[ast.stmt]) -> dict[str, str]:
    """What each name at the top level was imported from. It is empty for a definition."""
    meanings = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                meanings[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                meanings[alias.asname or alias.name] = f"{node.module}.{alias.name}"
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            meanings[node.name] = ""
        elif isinstance(node, ast.Assign):
            meanings |= {each.id: "" for each in node.targets if isinstance(each, ast.Name)}
    return meanings


def _start(node: ast.stmt) -> int:
    decorators = getattr(node, "decorator_list", [])
    return int(min(each.lineno for each in (node, *decorators))) - 1


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
