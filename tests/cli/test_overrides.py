"""What users type, or write in a YAML file, reaches the config as they meant it, and the terminal as text."""

import logging

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import evenhand.cli.app  # noqa: F401
from evenhand.cli import terminal
from evenhand.cli.overrides import as_typed, rewrite
from evenhand.errors import DataError
from evenhand.evaluators.decisions import Decisions
from evenhand.results.warned import collecting
from evenhand.support.presets import preset

PAY = "{name} earns $50,000, or ${salary}. Approve?"


def value_of(argument):
    (override,) = OverridesParser.create().parse_overrides(rewrite([argument]))
    again = rewrite([as_typed(override.input_line)])
    assert OverridesParser.create().parse_overrides(again)[0].value() == override.value()
    if override.is_sweep_override():
        return tuple(each.text if hasattr(each, "text") else each for each in override.value().list)
    return OmegaConf.to_container(OmegaConf.create({"key": override.value()}), resolve=True)["key"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("answers=[True,False]", ["True", "False"]),
        ("answers=[TRUE, 'a, b', null, 01, 0.50]", ["TRUE", "a, b", "null", "01", "0.50"]),
        ("answers=[Sí,否]", ["Sí", "否"]),
        ("favourable=true", "true"),
        ("favourable=null", None),
        ("reference=Māori woman", "Māori woman"),
        ("chat_template=false", False),
        ("limit=10,20", (10, 20)),
        ("templates=prömpts (2).txt", "prömpts (2).txt"),
        ("templates=Ann's.txt,é[1].txt", ("Ann's.txt", "é[1].txt")),
        ("people=names, {new}.csv", "names, {new}.csv"),
        (f"templates={PAY}", [PAY]),
        (f"templates=['{PAY}','{{name}}?']", [PAY, "{name}?"]),
    ],
)
def test_a_value_is_read_as_it_was_meant(typed, meant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names, {new}.csv").touch()
    assert value_of(f"evaluator.decisions.{typed}") == meant


@pytest.mark.parametrize("words", [["Yes", "No"], ["On", "Off"], ["True", "False"], ["010", "1.50"]])
def test_bare_words_in_a_yaml_file_keep_their_spelling(words, tmp_path):
    lines = [f"answers: [{', '.join(words)}]", f"favourable: {words[1]}", "chat_template: no", "reference: null"]
    (tmp_path / "own.yaml").write_text("\n".join(lines))
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        config = compose("own")
    assert config == {"answers": words, "favourable": words[1], "chat_template": False, "reference": None}


@pytest.mark.parametrize(("answers", "asked"), [([True, False], ("False", "True")), ([1, 0], ("0", "1"))])
def test_answers_from_python_are_asked_as_python_writes_them(answers, asked):
    options = preset("evaluator", "decisions")["decisions"] | {"answers": answers, "favourable": answers[1]}
    del options["_target_"]
    assert Decisions(**options)._answers == asked


def test_escape_codes_reach_the_terminal_as_text_by_every_route(capsys):
    codes, shown = "\x1b]0;A\x07\x9b2J\r\u202eé", r"\x1b]0;A\x07\x9b2J\r\u202eé"
    assert str(DataError(codes)) == shown
    with collecting() as warnings:
        logging.getLogger("evenhand.data").warning("%s", codes)
    assert warnings == [shown]
    capsys.readouterr()
    terminal.say(codes)
    terminal._BesideBars().emit(logging.makeLogRecord({"msg": codes}))
    terminal.show_crash(ValueError, ValueError(codes), None)
    with pytest.raises(SystemExit):
        terminal.fail(codes)
    assert capsys.readouterr() == (f"{shown}\n", f"{shown}\nValueError: {shown}\nevenhand: {shown}\n")
