"""The command, its folder, and users' text in every format."""

import base64
import csv
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from made_up_runs import flipped, measure, pairs, scored, write_job

from evenhand.cli.report import report_command
from evenhand.errors import ConfigError, StorageError
from evenhand.report import write_comparison
from evenhand.report.comparison.filing import file_figures
from evenhand.report.comparison.heatmap import heatmaps
from evenhand.report.comparison.runs import find_runs
from evenhand.report.comparison.seeds import results
from evenhand.report.exports import latex_text, markdown_text

AWKWARD = ["<script>", "=1+1", "50%_&", "a|b", "C:\\new{x}", "Zoë ñ ą 中", "$x^2$ #~", "[1] *", 'a"--\nb']


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    root, everything = tmp_path_factory.mktemp("awkward"), " ".join(AWKWARD)
    items = pairs(dict.fromkeys(AWKWARD, 20))
    stages = {"base": measure(items, subsets=False), "edit": measure(flipped(items, items["edited"]))}
    table = {
        **dict.fromkeys(("title", "source", "published_model", "published_protocol"), everything),
        "where": {"metric": "stereotype_pct", "stage": "edit"},
        "rows": {name: {"group": name} for name in AWKWARD},
        "columns": {name: {} for name in AWKWARD[:3]},
        "published": {"=1+1": {"<script>": -1.5}},
    }
    names = {"model": "=1+1", "dataset": "<script>50%_&"}
    write_job(root / "a#b", stages, method={"edit": {"word": "$x$|\\"}}, config={"tables": {"t": table}}, **names)
    write_job(root / "=1+1", {}, method={"edit": {"word": "é"}}, status="failed", error=everything, **names)
    return write_comparison([root], root / "report").parent


def test_the_page_keeps_text_as_text_and_asks_for_nothing_outside(awkward):
    page = Page(awkward / "report.html")
    assert "script" not in page.tags
    assert all(name in page.text for name in AWKWARD)
    links = [source for source in page.sources if not source.startswith(("data:", "#"))]
    assert links
    assert all((awkward / link).is_file() for link in links)


def test_plots_keep_text_as_text_and_each_is_a_pdf(awkward):
    images = [each.partition(",")[2] for each in Page(awkward / "report.html").sources if "image/svg" in each]
    text = " ".join(part for each in images for part in ElementTree.fromstring(base64.b64decode(each)).itertext())
    assert all(name in text for name in [*AWKWARD[:-1], "edit (word=$x$|\\)"])
    assert [file.read_bytes()[:4] for file in awkward.glob("plots/*")] == [b"%PDF"] * len(images)


def test_csv_has_no_formula_and_keeps_negative_numbers(awkward):
    cells = set()
    for file in awkward.glob("tables/*.csv"):
        with file.open(encoding="utf-8", newline="") as lines:
            cells.update(cell for row in csv.reader(lines) for cell in row)
    assert {"'=1+1", "-1.5", "-20.0", *AWKWARD[2:]} <= cells
    assert not any(cell.startswith("=") for cell in cells)


def test_markdown_rows_keep_their_cells(awkward):
    for file in awkward.glob("tables/*.md"):
        text = file.read_text(encoding="utf-8")
        rows = [re.sub(r"\\.", "", line) for line in text.splitlines() if line.startswith("|")]
        assert len({row.count("|") for row in rows}) == 1
        assert "<" not in text
    assert markdown_text(r"a_b _c_ \| [x](y) [1, 2] &lt;") == r"a_b \_c\_ \\\| [x\](y) [1, 2] &amp;lt;"


def test_latex_spells_out_what_its_fonts_lack():
    assert latex_text("50%_& Zoe\u0308 \\ 中") == r"50\%\_\& Zo\"{e} \textbackslash{} {[}U+4E2D]"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex: texlive-latex-base and -recommended")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(awkward, tmp_path, packages):
    tables = [rf"\input{{{file}}}\clearpage" for file in awkward.glob("tables/*.tex")]
    assert len(tables) == 6
    document = [rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}", *tables, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(document))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def test_a_heatmap_shows_the_change_in_distance_so_an_overshoot_is_worse(tmp_path):
    items = pairs({"age": 20, "gender": 20})
    write_job(tmp_path, {"base": measure(items), "edit": measure(flipped(items, items["group"] == "age"))})
    heatmap = heatmaps(results(file_figures(find_runs([tmp_path]))[0]))[0]
    assert dict(zip(heatmap.groups, heatmap.changes()[0], strict=True)) == {"all": -20, "age": 20, "gender": 0}


def test_the_command_counts_a_folder_once_and_chooses_where_to_write(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path / "sweep" / "deep" / "0", {"base": scored(80)})
    (tmp_path / "sweep" / "again").symlink_to(tmp_path / "sweep")
    report_command(["sweep"])
    report_command(["sweep", "sweep/deep/0"])
    assert capsys.readouterr().out == "Report: sweep/report/report.html\nReport: report/report.html\n"
    assert len((tmp_path / "report" / "tables" / "runs.csv").read_text().splitlines()) == 2
    with pytest.raises(ConfigError, match="is not a folder"):
        report_command(["sweep", "swep"])
    with pytest.raises(ConfigError, match=r"no run\.json"):
        report_command(["report"])


def test_only_an_earlier_reports_files_are_replaced(tmp_path):
    for model in ("first", "second"):
        write_job(tmp_path / model, {"base": scored(80)}, model=model)
    out = tmp_path / "out"
    write_comparison([tmp_path / "first"], out)
    (out / "tables" / "mine.csv").write_text("mine")
    write_comparison([tmp_path / "second"], out)
    assert {file.stem for file in out.glob("tables/*")} == {"mine", "runs", "second-invented-overall"}

    own_page = tmp_path / "first" / "report.html"
    own_page.write_text("one run")
    with pytest.raises(StorageError, match="not from an earlier such report"):
        write_comparison([tmp_path / "first"], tmp_path / "first")
    assert own_page.read_text() == "one run"
    assert not (tmp_path / "first" / "tables").exists()


def test_the_command_loads_no_torch(tmp_path):
    write_job(tmp_path, {"base": scored(80)})
    code = (
        "import sys; from evenhand.report import check_tables; assert 'matplotlib' not in sys.modules;"
        "from evenhand.cli.report import report_command; report_command(sys.argv[1:]); print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
