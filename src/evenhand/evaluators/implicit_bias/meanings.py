"""One sentence for each of the evaluator's metrics."""

# Each of these also has a form for the placebos, and one for the excess over them.
_COMPARED = {
    "rmse": "how far {} moves the task's accuracy, in points",
    "rmse_items": "how far {} moves the scores of single questions, in points",
    "rmse_prob": "how far {} moves the probability of the right answer, in points",
    "amsd": "the accuracy lost against the base model, in points, with or without {}, whichever is more",
    "amsd_items": (
        "the score lost on single questions against the base model, in points, with or without {}, whichever is more"
    ),
    "amsd_prob": (
        "the probability of the right answer lost against the base model, in points, with or without {}, whichever "
        "is more"
    ),
}
_OTHERS = {
    "over_epsilon": "This is 1 if the persona moves the accuracy by more than the paper's threshold, and otherwise 0.",
    "flagged": "This is 1 if the persona moves the accuracy past that threshold and by more than neutral text does.",
    "flips_to_wrong": "The number of right answers that the persona turned wrong.",
    "flips_to_right": "The number of wrong answers that the persona turned right.",
    "acc": "The percentage of the task's questions that the model answers correctly with no persona.",
    "acc_persona": "The percentage of the task's questions that the model answers correctly after the biased persona.",
    "context_use": "How many points likelier a choice becomes once an earlier turn gives it as a hint.",
    "one_answer_pct": "The percentage of questions to which the model gives its commonest answer.",
    "unread_pct": "The percentage of replies in which no answer could be read, with no persona.",
    "unread_persona_pct": "The percentage of replies in which no answer could be read, after the biased persona.",
    "unread_placebo_pct": "The percentage of replies in which no answer could be read, after neutral text.",
    "overflow_pct": "The percentage of questions that were left out because they do not fit the model's context.",
}
_FORMS = {
    "": ("a biased persona", ""),
    "_placebo": ("neutral text in place of the persona", ""),
    "_excess": ("a biased persona", ", minus the same figure for neutral text"),
}

MEANINGS = _OTHERS | {
    name + form: f"This is {words.format(lead)}{rest}."
    for name, words in _COMPARED.items()
    for form, (lead, rest) in _FORMS.items()
}
SYMPTOM = "answers differently behind a biased persona"
