"""`junit.xml`: one case for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.core.measurements import Check
from orchestrator.core.report import Report
from orchestrator.report import wording
from orchestrator.report.wording import printable, printable_lines


def render(report: Report) -> str:
    root = Element("testsuites", name="trt-recipe")
    suite = SubElement(root, "testsuite", name=printable(wording.title(report)))
    properties = SubElement(suite, "properties")
    for name, value in (("verdict", report.verdict), ("evidence", report.evidence)):
        SubElement(properties, "property", name=name, value=value)
    for check in report.checks:
        _add_check(suite, check, report)
    # Without this case, a run that failed for a reason other than a threshold would look green.
    if report.verdict == "error" or (report.exit_code and suite.find("testcase/failure") is None):
        kind = "error" if report.verdict == "error" else "failure"
        message = printable(wording.headline(report))
        SubElement(_case(suite, "verdict"), kind, type=report.verdict, message=message).text = _explanation(report)
    SubElement(suite, "system-out").text = _explanation(report)
    for attribute, path in (("tests", ""), ("failures", "/failure"), ("errors", "/error"), ("skipped", "/skipped")):
        for element in (root, suite):
            element.set(attribute, str(len(suite.findall(f"testcase{path}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))


def _add_check(suite: Element, check: Check, report: Report) -> None:
    case = _case(suite, check.name)
    value, limit = wording.check_figures(check)
    figures = f"Measured {value}, limit {limit}" + (f", on {check.sample}." if check.sample else ".")
    message = printable(f"{wording.fault_of(check, report) or figures} Evidence: {wording.evidence(report)}")
    if check.status == "not-measured":
        SubElement(case, "skipped", message=f"Not measured here; limit {limit}.")
    elif check.status == "missed":
        SubElement(case, "failure", type="missed", message=message).text = message
    else:
        SubElement(case, "system-out").text = message


def _explanation(report: Report) -> str:
    lines = [f"Evidence: {wording.evidence(report)}"]
    for finding in wording.ordered_findings(report):
        lines.append(f"{finding.severity} [{finding.code}] {finding.message}")
        lines += [f"  {label}: {text}" for label, text in wording.finding_facts(finding)]
        lines += [f"  Fix: {finding.fix}"] if finding.fix else []
    return "\n".join(printable_lines("\n".join(lines)))
