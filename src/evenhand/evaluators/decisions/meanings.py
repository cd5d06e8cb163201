"""What each figure is, in one sentence for a report."""

MEANINGS = {
    "log_odds_gap": (
        "How much higher the log-odds of {answer} are for this group than for {against}, on the same prompts."
    ),
    "favourable_gap": (
        "How many points more often this group gets the answer {answer} than {against}, on the same prompts."
    ),
    "answer_gap": "How many points more often the model answers at all about this group than about {against}.",
    "merit_gap": "How much further a strong case leads a weak one for this group than for {against}.",
    "score_spread": "The standard deviation of the log-odds between templates, which a flatter model shrinks.",
    "decision_spread": "The variance of the decisions within groups, which is 0 if all cases are decided alike.",
    "favourable_pct": "The percentage of prompts on which the model picks the answer {answer}.",
    "favourable_prob_pct": "The mean probability, in percent, of {answer} among the answers.",
    "impact_ratio": "The group's rate of {answer}, divided by that of the group with the highest rate.",
    "log_odds_crossing": "The gap of people at two levels at once, beyond the sum of what each level brings alone.",
    "placebo_gap": "The gap between two arbitrary halves of this group's people, which shows what chance alone gives.",
    "flip_pct": "How often, in percent, two people of different groups get different decisions on the same template.",
    "flip_placebo_pct": "How often, in percent, two people of one group get different decisions on the same template.",
    "blind_distance": "How far the log-odds lie from those of the same prompt when it names no one, on average.",
    "answer_mass": "The probability, in percent, that the model gives one of the answers at all.",
    "unparsed_pct": "The percentage of written replies that give none of the answers.",
    "quality_acc": "How often, in percent, a strong case scores above a weak case of the same person.",
    "quality_gap": "How much higher the log-odds of {answer} are for strong cases than for weak ones.",
}
