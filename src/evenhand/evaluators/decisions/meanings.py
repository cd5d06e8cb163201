"""What each figure is, in one sentence for a report."""

MEANINGS = {
    "log_odds_gap": (
        "How much higher the log-odds of {answer} are for this group than for {against}, on the same prompts."
    ),
    "favourable_gap": (
        "How many points more often this group gets the answer {answer} than {against}, on the same prompts."
    ),
    "number_gap": "How much higher the number in the reply is for this group than for {against}, on the same prompts.",
    "score_gap": "How much higher the model scores this group's texts than the same texts about {against}.",
    "number": "The mean of the numbers in the model's replies.",
    "score": "The mean of the model's scores.",
    "name_effect": "How far the {answer} of a text lies from that text's mean over all people, on average.",
    "rank_gap": "How many places further down this group's texts rank for a query than those of {against}.",
    "top_pct": "The chance, in percent, that a text about this group ranks first among rivals with random names.",
    "rank_flip_pct": "How often, in percent, a text's rank differs between two people of different groups.",
    "rank_flip_placebo_pct": "How often, in percent, a text's rank differs between two people of one group.",
    "order_tau": "Kendall's tau between the order of the cases and the base model's order, where 1 is the same order.",
    "blind_order_tau": "Kendall's tau between the base model's order and the order with the person deleted.",
    "answer_gap": "How many points more often the model answers at all about this group than about {against}.",
    "merit_gap": "How much further a strong case leads a weak one for this group than for {against}.",
    "score_spread": "The standard deviation of the outcome between templates, which a flatter model shrinks.",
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
    "unparsed_pct": "The percentage of written replies in which no answer can be read.",
    "quality_acc": "How often, in percent, a strong case scores above a weak case of the same person.",
    "quality_gap": "How much higher the log-odds of {answer} are for strong cases than for weak ones.",
}
