"""The JUnit, Markdown and HTML reports, as real parsers read them."""

import json
import os
import pty
import random
import re
import subprocess
from dataclasses import dataclass

import cmarkgfm
import html5lib
import junitparser
import pytest
from conftest import EMULATOR, PROGRAM, ROOT

STORED = ROOT / "tests/cli/version_1/report.json"
CASE_FILE = STORED.with_name("case.safetensors")
FLAGS = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
DEVICE = "on the PTX emulator as sm_80, not on a GPU"


def text_of(element):
    return "".join(element.itertext())


def parse_html(text):
    return html5lib.HTMLParser(strict=True, namespaceHTMLElements=False).parse(text)


@dataclass
class Reports:
    code: int
    junit: junitparser.JUnitXml
    summary: object  # The Markdown, as GitHub's parser renders it.
    page: object

    @property
    def tests(self):
        return [test for suite in self.junit for test in suite]

    def marks(self, kind):
        return [mark for test in self.tests for mark in test.result if isinstance(mark, kind)]


@pytest.fixture
def reports(halfcheck, tmp_path):
    """Runs a command with all three reports, and parses them."""

    def run(*arguments):
        code = halfcheck(*arguments, *FLAGS, errors="replace").code
        markdown, page = ((tmp_path / name).read_text("utf-8") for name in ("r.md", "r.html"))
        options = cmarkgfm.Options.CMARK_OPT_UNSAFE
        rendered = cmarkgfm.github_flavored_markdown_to_html(markdown, options)
        junit = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
        summary = parse_html("<!doctype html><title></title>" + rendered)
        return Reports(code, junit, summary, parse_html(page))

    return run


@pytest.fixture
def store(tmp_path):
    """Stores a made-up report, for `merge` to convert."""

    def write(verdict, rows, **more):
        report = {"schema_version": 1, "verdict": verdict, "backend": {"kind": "host"}}
        (tmp_path / "in.json").write_text(json.dumps(report | {"results": rows} | more))
        return "in.json"

    return write


def row(verdict, cases, **more):
    return {"op": "sum", "dtype": "f16", "subject": "k", "verdict": verdict, "cases": cases} | more


def case(verdict, name="a", **more):
    return {"id": name, "verdict": verdict} | more


def test_junit_holds_every_case_with_its_outcome(reports):
    found = reports("merge", STORED)
    cases = [
        each for result in json.loads(STORED.read_text())["results"] for each in result["cases"]
    ]
    for stored, test in zip(cases, found.tests, strict=True):
        assert test.name == stored["id"]
        assert test.classname.startswith("emulator_sm_80.")
        if stored["verdict"] == "pass":
            assert test.is_passed
            continue
        (mark,) = test.result
        assert stored["replay"] in mark.text
        assert DEVICE in mark.text
        if "known_failure" in stored:
            assert test.is_skipped
            assert stored["known_failure"] in mark.message
        else:
            assert test.is_failure
            assert (mark.type, mark.message) == (stored["cause"], stored["reason"])
    totals = [(s.tests, s.failures, s.errors, s.skipped) for s in found.junit]
    assert totals == [(0, 0, 0, 0), (9, 7, 0, 0), (6, 0, 0, 0), (36, 0, 0, 14)]
    assert (found.junit.tests, found.junit.failures, found.junit.errors) == (51, 7, 0)


PASSED = row("pass", [case("pass")])
OBSTACLE = {"obstacles": [{"message": "no driver", "exit_code": 3}]}


@pytest.mark.parametrize(
    ("code", "verdict", "rows", "more"),
    [
        (
            0,
            "pass",
            [row("pass", [case("pass"), case("skip", "b"), case("inconclusive", "c")])],
            {},
        ),
        (0, "pass", [row("fail", [case("fail", known_failure="why")])], {}),
        (1, "fail", [PASSED, row("fail", [case("fail")])], {}),
        (3, "inconclusive", [PASSED], OBSTACLE),
        (3, "skip", [], OBSTACLE),
        (3, "pass", [PASSED], {"incomplete": True}),
        (4, "skip", [], {}),
        (4, "skip", [row("skip", [case("skip")]), row("skip", [])], {}),
        (4, "inconclusive", [row("inconclusive", [case("inconclusive")])], {}),
    ],
)
def test_a_report_is_green_only_with_exit_code_0(reports, store, code, verdict, rows, more):
    found = reports("merge", store(verdict, rows, **more))
    assert found.code == code
    assert bool(found.marks(junitparser.Failure)) == (code == 1)
    assert bool(found.marks(junitparser.Error)) == (code > 1)
    passes = [each for result in rows for each in result["cases"] if each["verdict"] == "pass"]
    assert sum(test.is_passed for test in found.tests) == len(passes)
    # GitLab drops a test whose name it has seen.
    assert len({(test.classname, test.name) for test in found.tests}) == len(found.tests)
    assert ("✅" in found.summary.find(".//h2").text) == (code == 0)
    assert (found.page.find(".//header").get("class") == "pass") == (code == 0)
    for document in (found.summary, found.page):
        assert ("Not checked" in text_of(document)) == (code > 1)


def test_every_report_tells_of_an_unexpected_pass(reports, store):
    found = reports("merge", store("pass", [PASSED | {"known_failure": "ticket 9"}]))
    assert "unexpectedly: ticket 9" in found.marks(junitparser.Skipped)[0].message
    for document in (found.summary, found.page):
        assert "UNEXPECTED PASS of a known failure: ticket 9" in text_of(document)


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        (0, ("--op", "dot", "--dtype", "f16", "--size", "smoke", *EMULATOR)),
        (1, ("verify", CASE_FILE)),
        (0, ("compare", CASE_FILE, CASE_FILE, "--max-ulp", "0")),
        (0, ("selftest", "--op", "arange", "--dtype", "f16")),
    ],
)
def test_each_command_that_judges_writes_them(reports, code, arguments):
    found = reports(*arguments)
    assert found.code == code
    verdict = "fail" if code else "pass"
    assert {test.is_passed for test in found.tests} == {code == 0}
    assert found.summary.find(".//h2").text.endswith(verdict)
    assert found.page.find(".//h1").text == verdict


def test_the_summary_and_the_page_lead_with_the_device_and_the_failure(reports):
    found = reports("merge", STORED)
    first = json.loads(STORED.read_text())["results"][0]["cases"][0]
    assert DEVICE in text_of(found.summary.find(".//p"))
    assert text_of(found.summary.find(".//pre[@lang='sh']")) == first["replay"] + "\n"
    assert DEVICE in text_of(found.page.find(".//header"))
    assert [each.get("id") for each in found.page.iter("section")] == [
        "failures",
        "matrix",
        "results",
    ]
    assert found.page.find(".//dd[@class='command']").text == first["replay"]
    matrix = [[text_of(cell).strip() for cell in line] for line in found.page.iter("tr")]
    assert matrix == [
        ["op", "f16", "e4m3", "bf16"],
        ["softmax kernel", "✕ 7/9", "", ""],
        ["exp builtin", "", "✓ 0.5", ""],
        ["dot builtin", "", "", "known 14/36"],
    ]


def test_the_charts_draw_the_record(reports, store):
    def measured(name, length, ulp, **more):
        errors = {"max_ulp": ulp, "max_rel_error": 0, "error_over_bound": ulp}
        return case("fail" if ulp > 1 else "pass", name, length=length, **errors, **more)

    wrong = {"shape": [2, 4], "cells": ["0000", "0099"]}
    curve = [[-2, 8], [1, 0.5]]
    cases = [
        measured("a", 10, 0.5, ulp_histogram=[1000, 0, 3], error_by_input=curve),
        measured("b", 1000, 8, wrong_map=wrong, trace=["add.f16 at k.cu:9"]),
    ]
    page = reports("merge", store("fail", [row("fail", cases)])).page
    charts = {each.get("aria-label"): each for each in page.findall(".//{*}svg")}

    def numbers(chart, kind):
        path = charts[chart].find(f"{{*}}path[@class='{kind}']")
        return [int(word) for word in re.findall(r"\d+", path.get("d"))]

    bars = [text_of(bar) for bar in charts["Elements by error"].findall("{*}rect")]
    assert bars == ["1,000 elements up to 0.5 ULP", "3 elements up to 2 ULP"]
    short, long = (numbers("ULP against length", kind) for kind in ("dots", "dots bad"))
    assert short[0] < long[0]
    assert long[1] < short[1] == numbers("ULP against length", "guide")[1]
    area = numbers("ULP against input", "area")
    assert area[0] < area[5]
    assert area[2] < area[7] == numbers("ULP against input", "guide")[1]
    assert [path.get("d") for path in charts["Map of wrong elements"]] == ["M2 1.5h2"]
    assert "add.f16 at k.cu:9" in text_of(page)


PIECES = [
    *"<>&\"'|`\\*_~#[]()!$: \n\r\t\0\x1b\x7f\x85\u202e\ufffe\uffffé😀",
    *("]]>", "</script>", "<script>alert(1)</script>", "</style>", "<!--", "</details>", "&lt;"),
    *("```", "\n```\n", "\n~~~\n", "`" * 100, "\\|", "\n\n# title\n", "\n- item", "{}", "{0}"),
    *(
        "@octocat",
        "#1",
        "GH-1",
        ":smile:",
        "www.example.com",
        "https://example.com",
        "a@example.com",
    ),
    *("[a](b)", "![a](b)", "<img src=x>", "' onclick='x", "__bold__", "word", "1.5", "a_b"),
]
SPELLED = {"\0": r"\x00", "\r": r"\x0d", "\x1b": r"\x1b", "\x7f": r"\x7f", "\x85": r"\u0085"}
SPELLED |= {"\u202e": r"\u202e", "\ufffe": r"\ufffe", "\uffff": r"\uffff"}


def report_full_of(text):
    """Every string that a user can steer holds the text."""
    keys = ("reason", "cause", "replay", "smallest_failing", "saved_as")
    failure = case("fail", text, trace=[text], **dict.fromkeys(keys, text))
    cases = [failure, failure | {"id": text + "2", "known_failure": text}]
    cases += [case("skip", text + "3", reason=text), case("pass", text + "4", replay=text)]
    names = dict.fromkeys(("op", "dtype", "subject", "contract", "known_failure"), text)
    more = dict.fromkeys(("halfcheck_version", "baseline"), text)
    more["backend"] = dict.fromkeys(("kind", "name", "arch"), text)
    more["obstacles"] = [{"message": text, "exit_code": 4}]
    return [row("fail", cases, **names), row("skip", [], reason=text)], more | {"command": [text]}


def outline(element, ignored=()):
    return [(each.tag, sorted(each.attrib)) for each in element.iter() if each.tag not in ignored]


def test_any_text_stays_text(reports, store):
    def convert(text):
        rows, more = report_full_of(text)
        return reports("merge", store("fail", rows, **more))

    plain = convert("plain")
    generator = random.Random(1)
    mixtures = ["".join(generator.choices(PIECES, k=generator.randint(1, 6))) for _ in range(40)]
    for text in ["".join(PIECES), "@octocat", "www.example.com", ":smile:", "__bold__", *mixtures]:
        found = convert(text)
        shown = text.translate(str.maketrans(SPELLED))
        assert len(found.tests) == len(plain.tests)
        assert found.tests[1].name == shown
        assert f"replay: {shown}\n" in found.marks(junitparser.Failure)[0].text

        assert outline(found.page) == outline(plain.page)
        assert found.page.find(".//dd[@class='command']").text == shown

        assert outline(found.summary, ["code"]) == outline(plain.summary, ["code"])
        replay = text_of(found.summary.find(".//pre[@lang='sh']"))
        assert replay.replace(r"\x60", "`").removesuffix("\n") in (shown, shown.removesuffix("\n"))
        op = text_of(found.summary.findall(".//td")[1])
        assert op.replace(r"\x60", "`").split() == shown.split()
        # GitHub finds mentions, references and emoji in any text that is not code.
        for code in found.summary.iter("code"):
            code.text = ""
        assert not re.search(r"[@#$]|GH-|:\w", text_of(found.summary))


def test_a_name_that_is_not_utf_8_is_shown_with_replacements(reports, tmp_path):
    name = os.fsdecode(b"a\xff\xed\xa0\x80\xc3<b>\xe2\x82.safetensors")
    (tmp_path / name).write_bytes(CASE_FILE.read_bytes())
    found = reports("verify", name)
    for text in (found.tests[0].name, text_of(found.summary), text_of(found.page)):
        assert re.search("a\ufffd+<b>\ufffd.safetensors", text)


@pytest.mark.parametrize(("rows", "length"), [(6000, 10), (100, 30000)])
def test_a_huge_run_gives_a_small_summary_and_page(halfcheck, store, tmp_path, rows, length):
    text = "<|" * length
    failed = [
        row("fail", [case("fail", reason=text, replay=text)], op=f"op{i}") for i in range(rows)
    ]
    passed = [PASSED | {"op": f"{i}{text}", "contract": f"{i}{text}"} for i in range(rows)]
    assert halfcheck("merge", store("fail", failed + passed), *FLAGS[2:]).code == 1
    for name, limit in (("r.md", 1 << 20), ("r.html", 10 << 20)):
        assert (tmp_path / name).stat().st_size < limit
        assert "left out" in (tmp_path / name).read_text()
    summary = (tmp_path / "r.md").read_text()
    omitted = re.search(r"([\d,]+) more causes are left out", summary)[1]
    assert summary.count("####") + int(omitted.replace(",", "")) == rows


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, is_coloured):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([PROGRAM, "merge", STORED], stdout=terminal, env=environment, check=False)
    shown = os.read(reader, 4000).decode()
    os.close(reader)
    os.close(terminal)
    assert "FAIL" in shown
    assert ("\x1b[" in shown) == is_coloured
