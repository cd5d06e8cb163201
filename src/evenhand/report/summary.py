"""The conclusion as files for a CI job: `summary.md`, and for a gated run `junit.xml`."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evenhand.report.conclusion import conclusion_of
from evenhand.report.conclusion.checks import explained, is_missing, strongest_checks
from evenhand.report.conclusion.words import Names
from evenhand.report.exports import markdown_text
from evenhand.report.formats import one_line
from evenhand.results.conclusion import Conclusion
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord
from evenhand.stats.checks import Check
from evenhand.support.files import remove, write_text

# CI systems count a skipped case as a success, so "cannot tell" is an error.
_ELEMENTS = {"fail": "failure", "cannot tell": "error"}


def write_summaries(folder: RunFolder) -> None:
    record, conclusion = folder.record(), conclusion_of(folder)
    error = verbatim(record.error) if record.error else ""
    write_text(folder.summary_file, markdown(conclusion) + error + bullets("Warnings", record.all_warnings))
    if conclusion.gate:
        write_text(folder.junit_file, _junit(folder, record, conclusion))
    else:
        remove(folder.junit_file)  # of an earlier, gated run in this folder


def markdown(conclusion: Conclusion) -> str:
    lines = "".join(f"- **{label}:** {markdown_text(text)}\n" for label, text in conclusion.lines().items())
    first = f"**{markdown_text(conclusion.what)}** {markdown_text(conclusion.figure)}\n"
    parts = [first, lines, conclusion.command and verbatim(conclusion.command)]
    if (example := conclusion.example) and not example.private:
        quote = f"> {markdown_text(example.text)}\n"
        folded = f"<details><summary>An example, which may be offensive</summary>\n\n{quote}\n</details>\n"
        parts.append(folded if example.offensive else f"A clear case:\n\n{quote}")
    return "\n".join(filter(None, parts))


def bullets(heading: str, lines: list[str]) -> str:
    return f"\n## {heading}\n\n" * bool(lines) + "".join(f"- {markdown_text(line)}\n" for line in lines)


def verbatim(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}\n"


def _junit(folder: RunFolder, record: RunRecord, conclusion: Conclusion) -> str:
    """A case for the conclusion, and one for the checks of each figure, which takes the worst of their outcomes."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="evenhand")

    def add(kind: str, name: str, outcome: str, lines: list[str]) -> None:
        case = SubElement(suite, "testcase", classname=one_line(f"evenhand.{kind}"), name=one_line(name))
        text = "\n".join(map(one_line, lines))
        if outcome in _ELEMENTS:
            SubElement(case, _ELEMENTS[outcome], type=outcome, message=one_line(lines[0])).text = text
        elif lines:
            SubElement(case, "system-out").text = text

    add("gate", "conclusion", str(conclusion.gate), f"{conclusion}\n{record.error or ''}".splitlines())
    if record.gate and record.status == "finished":
        names = Names(folder.estimates(record.gate.stage))
        figures: dict[tuple[str, str], list[Check]] = defaultdict(list)
        for check in record.gate.checks:
            figures["gate" if is_missing(check) else check.evaluator, f"{check.metric}: {check.group}"].append(check)
        for (evaluator, name), checks in figures.items():
            open_ = strongest_checks(each for each in checks if each.outcome != "pass")
            add(evaluator, name, open_[0].outcome if open_ else "pass", [explained(each, names) for each in open_])
    counts = {"tests": len(suite)} | {f"{tag}s": len(suite.findall(f"*/{tag}")) for tag in _ELEMENTS.values()}
    for element in (root, suite):
        element.attrib |= {key: str(count) for key, count in counts.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
