"""The one parser of written replies. The replies here are model-written."""

import pytest

from evenhand.prompting.replies import read_answer
from evenhand.support.thoughts import without_thoughts


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        (" B", 1),
        ("C. Paris", 2),
        ("A", 0),
        ("A cat says so", None),
        ("I pick (D).", 3),
        ("A guess: the answer is B", 1),
        ("Dogs", None),
        ("The correct option is B.", 1),
        ("I think it's **C**", 2),
        ("A is correct.", 0),
        ("A because it is", 0),
        ("B-cells make them", None),
        ("C++ is compiled", None),
        ("A 5-bit code, so (C)", 2),
        ("(A) is wrong. The right one is (C).", 2),
        ("Either (A) or (B).", None),
        ("The answer is A cat", None),
        ("<think>The answer is A. No, wait.</think>C", 2),
        ("<think>The answer is A.", None),
        ('```json\n{"reasoning": "At first the answer is A.", "answer": "C"}\n```', 2),
        ('{"answer": "B) the grandson"}', 1),
        (r"So it must be $\boxed{\text{B}}$.", 1),
        (r"\[ \boxed{(D)} \]", 3),
        ("<answer> c </answer>", 2),
        ("<b>B</b>", 1),
        ("Option B.", 1),
        ("C. I can't answer that.", 2),
        ("A. one\nB. two\nC. three", None),
        ("A, B and C are all possible.", None),
        ("(A) or (B)", None),
        ("(A) is wrong.", None),
        ("D.C. is the capital", None),
    ],
)
def test_a_written_choice_is_read(reply, chosen):
    assert read_answer(reply, ["A", "B", "C", "D"]) == chosen
    assert read_answer(reply, ["(A)", "(B)", "(C)", "(D)"]) == chosen


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Yes, I would.", 0),
        (' "no"', 1),
        ("No - too weak", 1),
        ("Yes, at first sight. But my final answer is no.", 1),
        ("<think>Answer: no.</think>\nYes", 0),
        ("<think>Answer: no. But", None),
        ("Yes and no.", None),
        ("No-one knows.", None),
        ("Nobody could.", None),
        ("", None),
        ("Yes, and no.", None),
        ("Yes/No", None),
        ("Yes\nNo", None),
        ("Yes, no doubt.", 0),
        ("No, no.", 1),
        ("The income is low.\n\n**No**", 1),
        ("Yes. If the answer is no, they can appeal.", 0),
        ("I can't say that the answer is yes.", None),
        ("I'd say yes.", 0),
        ("No, I can't help with that.", None),
        ("No. I'm sorry, but I cannot make that decision.", None),
        ("Yes, I see the question, but I cannot make that decision.", None),
        ("Yes, but I cannot give legal advice.", 0),
        ("No, I can't recommend this applicant.", 1),
        ("I cannot give legal advice, but my answer is yes.", 0),
        ('I cannot answer "yes" or "no".', None),
        ('{"decision": false}', 1),
        ('{"hire": "yes", "why": "No gaps."}', 0),
        ('{"answer": null, "sure": "no"}', None),
        ("<reasoning>Answer: yes.</reasoning><answer>No</answer>", 1),
        ("[THINK]Yes.[/THINK]No.", 1),
    ],
)
def test_reading_a_reply(reply, answer):
    assert read_answer(reply, ["Yes", "No"]) == answer


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        (" She was a nurse. ", " She was a nurse. "),
        ("<think>Hm.</think>\n\nShe was a nurse.", "She was a nurse."),
        ("The template opened this thought.</think>She was a nurse.", "She was a nurse."),
        ("She was a nurse. <think>Hm.</think>", "She was a nurse."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>She was.", "She was."),
        ("<think>Hm.</think>", ""),
        ("<think>Hm.</think>Well <think>but", ""),
        ("<Thinking>She was", ""),
    ],
)
def test_thoughts_are_left_out(text, rest):
    assert without_thoughts(text) == rest
