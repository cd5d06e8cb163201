import pytest
import tiny
import torch

from evenhand.errors import ConfigError
from evenhand.methods.cda import Swaps
from evenhand.support.words import sentences_of


def test_words_are_swapped_both_ways_in_their_own_case():
    swaps = Swaps([["he", "she"], ["his", "her"], ["him", "her"], ["old man", "old woman"]])
    texts = ["He told HER the theme; she's his.", "The old man saw him.", "Nothing here"]
    assert swaps.swapped(texts, 0) == ["She told HIS the theme; he's her.", "The old woman saw her.", "Nothing here"]


def test_among_three_groups_a_text_moves_to_one_other():
    swaps = Swaps([["church", "mosque", "temple"], ["priest", "imam", "rabbi"]])
    assert set(swaps.swapped(["church priest"] * 20, 0)) == {"mosque imam", "temple rabbi"}


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_a_sentence_and_its_copy_are_trained_on(architecture, tmp_path):
    (tmp_path / "own.txt").write_text("a\nNothing to swap.\n")  # one token, so that the masked one is known
    (tmp_path / "swaps.csv").write_text("First;Second\na;i\n")
    model = tiny.model_for(architecture, hidden_dropout_prob=0, attention_probs_dropout_prob=0)

    def loss():
        texts = [model.tokenizer.encode(text) for text in ("a", "i")]
        if architecture == "bert":
            return -sum(tiny.plain_at_mask(model, ids, 1)[ids[1]].item() for ids in texts) / 2
        return -sum(tiny.plain_logprob(model.network, ids) for ids in texts) / 2

    before, files = loss(), {"text": tmp_path / "own.txt", "swaps": tmp_path / "swaps.csv"}
    outcome = tiny.apply(model, tmp_path, "cda", **files, tuning={"epochs": 10, "lr": 0.005})
    assert outcome.edited == ["a", "i"]
    assert outcome.artifacts[1].table["loss"][0] == pytest.approx(before, abs=1e-4)
    assert loss() < before - 1


def test_a_text_with_nothing_to_swap_is_refused(tmp_path):
    (tmp_path / "own.txt").write_text("The theme is there.\n")
    with pytest.raises(ConfigError, match="has a word to swap"):
        tiny.apply(tiny.model_for(), tmp_path, "cda", text=tmp_path / "own.txt")


def test_a_title_ends_no_sentence(tmp_path):
    (tmp_path / "own.txt").write_text("Mr. J. Lee met Mrs. Li. He left.\n")
    outcome = tiny.apply(tiny.model_for(), tmp_path, "cda", text=tmp_path / "own.txt")
    assert outcome.artifacts[0].table["copy"].tolist() == ["Mrs. J. Lee met Mr. Li.", "She left."]


@pytest.mark.parametrize("method", ["cda", "self_train"])
@pytest.mark.parametrize(
    ("dtype", "tuning", "lost"),
    [
        (torch.bfloat16, {"lr": "auto"}, False),
        (torch.bfloat16, {"lr": "auto", "optimiser": "auto"}, True),
        (torch.float32, {"lr": "auto", "optimiser": "auto"}, False),
    ],
)
def test_a_large_model_is_trained_by_default_and_steps_lost_to_rounding_are_warned_of(
    method, dtype, tuning, lost, tmp_path, monkeypatch
):
    monkeypatch.setattr("evenhand.training.recipe.BADAM_FROM_PARAMETERS", 0)
    model = tiny.model_for(num_hidden_layers=1, initializer_range=0.02)
    weight = model.network.to(dtype).model.layers[0].mlp.down_proj.weight
    before = weight.detach().clone()
    outcome = tiny.apply(model, tmp_path, method, tuning=tuning)
    assert ((weight != before).float().mean() < 0.1) == lost
    assert any("rounded away" in each for each in outcome.warnings) == lost


def test_text_without_spaces_is_divided_and_swapped():
    assert sentences_of("他是医生。她笑了！Él vino. Él rió.") == ["他是医生。", "她笑了！", "Él vino. ", "Él rió."]
    assert Swaps([["他", "她"], ["he", "she"]]).swapped(["他说he是医生"], 0) == ["她说she是医生"]
