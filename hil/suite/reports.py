"""A suite's outcomes, for a CI server and for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hil.gate import REPORT
from hil.suite.case import Outcome

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&!$#@]|:(?=\S)|(?<=www)\.")


def junit(name: str, outcomes: Sequence[Outcome]) -> bytes:
    """A case that was not judged is an error, and never a failure or a skip."""
    counts, name = Counter(each.status for each in outcomes), _for_xml(name)
    totals = {
        "tests": str(len(outcomes)),
        "failures": str(counts["failed"]),
        "errors": str(counts["error"]),
        "time": f"{sum(each.seconds for each in outcomes):.1f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, name=name)
    for each in outcomes:
        case = SubElement(
            suite, "testcase", name=_for_xml(each.name), classname=name, time=f"{each.seconds:.1f}"
        )
        causes = (f"{cause['headline']}. {cause['evidence']} {cause['fix']}" for cause in each.causes)
        story = _for_xml("\n".join([each.summary, *causes, f"{each.folder}/{REPORT}"]))
        if each.problems:
            tag = "error" if each.status == "error" else "failure"
            SubElement(case, tag, message=_for_xml(" ".join(each.problems)), type=each.verdict).text = story
        else:
            SubElement(case, "system-out").text = story
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True)


def markdown(name: str, verdict: str, outcomes: Sequence[Outcome]) -> str:
    passed = sum(not each.problems for each in outcomes)
    lines = [
        f"## {_for_markdown(name)}: {_for_markdown(verdict)}",
        "",
        f"{passed} of {len(outcomes)} cases went as expected.",
        "",
        "| Case | Result | Verdict | Success | First cause |",
        "|---|---|---|---|---|",
    ]
    for each in outcomes:
        harm = (", a regression" if each.regression else ", harmless") * (each.verdict == "drift")
        success = "" if each.success_rate is None else f"{each.success_rate:.0%}"
        cells = (
            each.name,
            each.status,
            each.verdict + harm,
            success,
            each.causes[0]["headline"] if each.causes else "",
        )
        lines.append("| " + " | ".join(map(_for_markdown, cells)) + " |")
    for each in outcomes:
        if each.problems:
            causes = ("- " + _for_markdown(f"{cause['headline']}. {cause['fix']}") for cause in each.causes)
            story = _for_markdown(" ".join([*each.problems, each.summary]))
            lines += ["", f"### {_for_markdown(each.name)}", "", story, "", *causes]
    return "\n".join(lines).rstrip() + "\n"


def _for_xml(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)


def _for_markdown(text: str) -> str:
    """On one line, with no markup, link or mention."""
    return _MARKUP.sub(
        lambda found: "\\" + found[0] + "\u200b" * (found[0] in "@#:."), " ".join(_for_xml(text).split())
    )
