"""Writes a C++ project that uses every public name of an installed twinrank.

The declarations come from Clang's syntax tree, and the checks are those of checks.h.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from under_test import succeed

Node = dict[str, Any]
#: These declare nothing that a program can name.
_IGNORED = {"FriendDecl", "FullComment", "CXXDestructorDecl", "FinalAttr", "StaticAssertDecl"}


def _children(node: Node, *kinds: str) -> list[Node]:
    """The children that the source spells out. If `kinds` are given, only those of these kinds."""
    inner = [child for child in node.get("inner", []) if not child.get("isImplicit")]
    return [child for child in inner if not kinds or child["kind"] in kinds]


def _fill_in_files(value: Any, last_file: list[str]) -> None:
    """Gives every source location its file. Clang omits a file that repeats the previous one."""
    if isinstance(value, dict):
        if "offset" in value:
            last_file[0] = value.setdefault("file", last_file[0])
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        _fill_in_files(item, last_file)


def _declarations(include: Path) -> Iterator[tuple[str, str, Node]]:
    """Each public declaration with its header and namespace, included headers first."""
    includes = [f"-include{header}" for header in sorted(include.rglob("*.h"))]
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=twinrank"]
    flags = ["-std=c++20", "-fsyntax-only", f"-I{include}", *includes, *dump]
    text = succeed("clang++-19", *flags, "-xc++", "/dev/null")
    # Clang prints one JSON object for each match of the filter, so they are joined into a list.
    trees = json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]")
    _fill_in_files(trees, [""])

    def walk(node: Node, scope: list[str]) -> Iterator[tuple[str, str, Node]]:
        if node["kind"] != "NamespaceDecl":
            yield str(Path(node["loc"]["file"]).relative_to(include)), "::".join(scope), node
        elif node["name"] != "internal":
            for child in _children(node):
                if child["kind"] not in _IGNORED:
                    yield from walk(child, [*scope, node["name"]])

    for tree in trees:
        if tree["kind"] == "NamespaceDecl":
            yield from walk(tree, [])


@cache
def _header_bytes(path: str) -> bytes:
    return Path(path).read_bytes()


def _initializer(node: Node) -> str | None:
    """The source text of a field's default or of a constant's value, without outer braces."""
    # In Clang's tree, only expressions have a value category.
    expressions = [child for child in _children(node) if "valueCategory" in child]
    if not expressions:
        return None
    end = expressions[0]["range"]["end"]
    after_name = node["loc"]["offset"] + node["loc"]["tokLen"]
    text = _header_bytes(end["file"])[after_name : end["offset"] + end["tokLen"]].decode()
    return re.sub(r"^\{(.*)\}$", r"\1", " ".join(text.split()).removeprefix("= "))


def _type(node: Node) -> str:
    return str(node["type"]["qualType"]).replace(" &", "&").replace(" *", "*")


def _function(node: Node, owner: str) -> Iterator[str]:
    """Checks the exact signature, and that the arguments with defaults may still be left out."""
    parameters = _children(node, "ParmVarDecl")
    required = [_type(parameter) for parameter in parameters if "init" not in parameter]
    arguments = ", ".join(f"argument<{type_}>()" for type_ in required)
    name = node["name"]
    if "internal::" in _type(node):
        return
    if node["kind"] == "CXXConstructorDecl":
        every = ", ".join(f"argument<{_type(parameter)}>()" for parameter in parameters)
        yield f"CALLABLE({owner}({every}));"
        call = f"{owner}({arguments})"
    elif owner and node.get("storageClass") != "static":
        yield f"method<{owner}, {_type(node)}>(&{owner}::{name});"
        call = f"argument<{owner}&>().{name}({arguments})"
    else:
        name = f"{owner}::{name}" if owner else name
        yield f"function<{_type(node)}>(&{name});"
        call = f"{name}({arguments})"
    if len(required) < len(parameters):
        yield f"CALLABLE({call});"


def _public_members(record: Node) -> Iterator[Node]:
    is_public = record["tagUsed"] == "struct"
    for member in _children(record):
        if member["kind"] == "AccessSpecDecl":
            is_public = member["access"] == "public"
        elif is_public and member["kind"] not in _IGNORED:
            yield member


def _aggregate(name: str, fields: list[Node]) -> Iterator[str]:
    """Checks the number, order, types and defaults of a plain struct's fields."""
    # An aggregate with an opaque `extension` leaves that field out of structured bindings.
    fields = [field for field in fields if field["name"] != "extension"]
    yield f"{{ AGGREGATE({name}, {', '.join(field['name'] for field in fields)});"
    for field in fields:
        value = _initializer(field)
        default = "" if value is None else f" DEFAULT({field['name']}, {value});"
        yield f"  FIELD({field['name']}, {_type(field)});{default}"
    yield "}"


def _subclass(name: str, methods: list[Node]) -> str:
    """A user's implementation of an interface, which a new pure virtual method would break."""
    overrides = (_type(method).replace("(", f"{method['name']}(", 1) for method in methods)
    body = " ".join(f"{signature} override {{ __builtin_trap(); }}" for signature in overrides)
    return f"{{ struct Mine : {name} {{ {body} }}; CALLABLE(Mine()); }}"


def _record(node: Node, name: str) -> Iterator[str]:
    """Checks a class or struct, which Clang calls a record, with its bases and public members."""
    members = list(_public_members(node))
    fields = [member for member in members if member["kind"] == "FieldDecl"]
    if node["definitionData"].get("isAggregate"):
        lines = list(_aggregate(name, fields))
    elif node["definitionData"].get("isAbstract"):
        lines = [_subclass(name, [member for member in members if member.get("pure")])]
    else:
        lines = [f"static_assert(std::is_copy_constructible_v<{name}>);"]
        lines += [f"SAME_TYPE(decltype({name}::{x['name']}), {_type(x)});" for x in fields]
    for base in node.get("bases", []):
        lines.append(f"static_assert(std::is_convertible_v<{name}*, {_type(base)}*>);")
    for member in members:
        if member not in fields:
            lines += _checks(member, name)
    # The checks are outside the class, so its nested types need their full names.
    for nested in _children(node, "CXXRecordDecl", "EnumDecl"):
        pattern = rf"(?<![\w:]){nested['name']}\b"
        lines = [re.sub(pattern, f"{name}::{nested['name']}", line) for line in lines]
    yield from lines


def _template(node: Node, owner: str) -> Iterator[str]:
    """Checks a template with `int` for its one type parameter."""
    (parameter,) = _children(node, "TemplateTypeParmDecl")
    pattern = _children(node, "TypeAliasDecl", "FunctionDecl", "CXXMethodDecl")[0]
    for line in _checks(pattern | {"name": f"{pattern['name']}<int>"}, owner):
        yield re.sub(rf"\b{parameter['name']}\b", "int", line)


def _checks(node: Node, owner: str = "") -> Iterator[str]:
    """The lines of C++ that check one declaration. `owner` is its class, if it is a member."""
    name = f"{owner}::{node['name']}" if owner else node["name"]
    match node["kind"]:
        case "CXXRecordDecl":
            if node.get("completeDefinition"):
                yield from _record(node, name)
        case "EnumDecl":
            values = _children(node, "EnumConstantDecl")
            assert not any(map(_initializer, values)), f"{name} numbers its own enumerators"
            for index, value in enumerate(values):
                yield f"static_assert({name}::{value['name']} == {name}{{{index}}});"
        case "VarDecl":
            yield f"SAME_TYPE(decltype({name}), {_type(node)});"
            yield f"static_assert({name} == ({_initializer(node)}));"
        case "TypeAliasDecl":
            yield f"SAME_TYPE({name}, {_type(node)});"
        case "FunctionDecl" | "CXXMethodDecl" | "CXXConversionDecl" | "CXXConstructorDecl":
            yield from _function(node, owner)
        case "TypeAliasTemplateDecl" | "FunctionTemplateDecl":
            yield from _template(node, owner)
        case "UsingDecl":  # The exceptions inherit std::runtime_error's constructors.
            yield f'CALLABLE({owner}("message"));'
        case kind:
            raise NotImplementedError(f"{name} is a {kind}; add a check for that to {__file__}")


def _program(include: Path) -> Iterator[str]:
    """The lines of program.cpp.

    Each header's checks come before the next #include, so moving a name to a later header fails.
    """
    yield "// Written by `./dev record release`. Do not edit it.\n// clang-format off"
    yield '#include "../checks.h"\nusing release::argument, release::function, release::method;'
    functions = []
    for (header, scope), group in groupby(_declarations(include), key=lambda item: item[:2]):
        lines = [line for _, _, node in group for line in _checks(node)]
        if lines:
            name = f"check_{len(functions)}"
            functions.append(f"{scope}::{name}")
            yield f"\n#include <{header}>\nnamespace {scope} {{ void {name}() {{"
            yield from lines
            yield "}}"
    yield "\nint main() {"
    yield from (f"  {function}();" for function in functions)
    yield "  return release::failures != 0;\n}"


def write_project(prefix: Path, version: str, folder: Path) -> None:
    """Writes program.cpp and CMakeLists.txt into `folder`, for the install at `prefix`."""
    program = "\n".join(_program(prefix / "include")) + "\n"
    for header in (prefix / "include").rglob("*.h"):
        assert f"<{header.relative_to(prefix / 'include')}>" in program, f"{header} has no check"
    (folder / "program.cpp").write_text(program)
    (exports,) = prefix.rglob("twinrank-targets.cmake")
    targets = re.findall(r"^add_library\((twinrank::\w+)", exports.read_text(), re.MULTILINE)
    (folder / "CMakeLists.txt").write_text(
        "# Written by `./dev record release`. Do not edit it.\n"
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(released-program LANGUAGES CXX)\n"
        f"find_package(twinrank {version} REQUIRED)\n"
        "add_executable(program program.cpp)\n"
        f"target_link_libraries(program PRIVATE {' '.join(targets)})\n"
    )
