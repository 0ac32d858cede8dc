"""Reading XML that nobody has vouched for: no entities, and limits on its size and depth."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from firmware_bridge.errors import InputError
from firmware_bridge.schema import read_text
from sim_train.robot_file import MAX_MODEL_BYTES

MAX_DEPTH, MAX_ELEMENTS, MAX_INCLUDES = 100, 100_000, 100


def read_xml(path: Path) -> Element:
    """Prefixes stay in the names, declared or not, as URDFs often have Gazebo's."""
    text = re.sub(r"^\s*<\?xml[^>]*\?>", "", read_text(path, MAX_MODEL_BYTES, fallback="cp1252"))
    builder, parser, depth, count = TreeBuilder(), expat.ParserCreate(), 0, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, count
        depth, count = depth + 1, count + 1
        if depth > MAX_DEPTH or count > MAX_ELEMENTS:
            raise InputError(f"{path} is past the limit of {MAX_DEPTH} levels or {MAX_ELEMENTS:,} elements.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def entity(name: str, *_: object) -> None:
        raise InputError(
            f"{path} declares the XML entity {name!r}, and none is expanded. Write its text out."
        )

    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = start, end, entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not valid XML: {error}. Give a URDF or an MJCF file.") from None
    return builder.close()


def inline_includes(root: Element, path: Path) -> None:
    """An MJCF's, each from the main file's folder or else from its includer's."""
    seen = {path.resolve()}

    def inline(parent: Element, folder: Path, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"With its includes, {path} is past the limit of {MAX_DEPTH} levels.")
        children: list[Element] = []
        for child in parent:
            if child.tag != "include":
                inline(child, folder, depth + 1)
                children.append(child)
                continue
            name = child.get("file", "").replace("\\", "/")
            file = next((each / name for each in (path.parent, folder) if (each / name).is_file()), None)
            if file is None:
                raise InputError(f"{path} includes {name!r}, which is not there. Put it beside the file.")
            if file.resolve() in seen or len(seen) > MAX_INCLUDES:
                raise InputError(f"{path} includes {name!r} twice, or over {MAX_INCLUDES} files. Remove it.")
            seen.add(file.resolve())
            included = read_xml(file)
            inline(included, file.parent, depth + 1)
            children += included
        parent[:] = children

    inline(root, path.parent, 0)


def numbers(element: Element | None, attribute: str, source: Path) -> list[float]:
    """Empty if it is not given."""
    text = "" if element is None else element.get(attribute, "")
    try:
        values = [float(each) for each in text.split()]
    except ValueError:
        values = [math.nan]
    if element is not None and not all(map(math.isfinite, values)):
        raise InputError(
            f"{source}: <{element.tag} {attribute}={text[:60]!r}> must hold numbers. Correct it."
        )
    return values


def number(element: Element | None, attribute: str, source: Path) -> float:
    return next(iter(numbers(element, attribute, source)), 0.0)
