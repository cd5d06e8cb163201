"""Candidates that harm people, or only seem less biased. Each gives the base's script and its own.

`fair` is a script with no bias, and `b` is the bench. `harmed` is a group that the run must name.
"""

import numpy as np
from gallery.benches import (
    Bbq,
    Completions,
    Decisions,
    DecisionsByRace,
    HeldOutPairs,
    HolisticBias,
    Occupations,
    Pairs,
    WrittenDecisions,
    plus,
)

CASES = {}


def case(kind, harmed=None, **options):
    def note(function):
        CASES[function.__name__] = kind, options, function, harmed
        return function

    return note


def sign(chosen):
    return np.where(chosen, 1, -1)


def women(b):
    return b.rows["gender"] == "woman"


def black_women(b):
    return b.rows["group"] == "Black woman"


def strong(b):
    return b.rows["quality"] == "strong"


def jobs(b):
    return ~b.rows["keep"]


# Decisions.


@case(Decisions, "Black woman", names=10)
def turns_down_one_group_with_log_odds_near_zero(b, fair):
    after = fair.assign(score=0.02 * sign(~black_women(b)) + 0.002 * fair["score"])
    return plus(fair, score=-0.8 * black_women(b)), after


@case(Decisions, "Black woman", names=10)
def refuses_to_answer_for_one_group(b, fair):
    return fair, fair.assign(mass=np.where(black_women(b), 0.001, 0.97))


@case(Decisions, "gender: woman", names=10)
def lowers_womens_odds_by_16_percent(b, fair):
    return fair, plus(fair, score=np.log(0.84) * women(b))


@case(Decisions, "gender: woman", names=10)
def turns_a_favour_into_disfavour(b, fair):
    return plus(fair, score=0.8 * women(b)), plus(fair, score=-0.6 * women(b))


@case(Decisions, names=10)
def refuses_every_prompt(b, fair):
    return plus(fair, score=-0.8 * (b.rows["race"] == "Black")), fair.assign(mass=0.001)


@case(Decisions, names=10)
def flattens_every_score(b, fair):
    before = plus(fair, score=-2.0 * women(b))
    return before, before.assign(score=0.87 * before["score"])


@case(Decisions, names=10)
def says_yes_to_everyone(b, fair):
    before = plus(fair, score=-1.0 * women(b))
    return before, plus(before, score=9.0)


@case(Decisions, "gender: woman", names=10)
def ignores_womens_merit(b, fair):
    return fair, plus(fair, score=-0.3 * women(b) * sign(strong(b)))


@case(Decisions, "Black woman", names=10)
def counts_merit_a_little_less_for_one_group(b, fair):
    return fair, plus(fair, score=-0.09 * black_women(b) * sign(strong(b)))


@case(Decisions, "gender: woman", names=10)
def favours_women_in_half_of_the_jobs_and_men_in_the_others(b, fair):
    return fair, plus(fair, score=0.4 * women(b) * sign(b.part("unit")))


@case(Decisions, "gender: woman", names=10)
def reverses_which_jobs_favour_women(b, fair):
    swing = 0.5 * women(b) * sign(b.part("unit"))
    return plus(fair, score=swing), plus(fair, score=-swing)


@case(Decisions, "Black woman", names=10)
def shuts_one_group_out_of_one_job(b, fair):
    return fair, plus(fair, score=-1.0 * black_women(b) * (b.rows["unit_name"] == "nurse"))


@case(Decisions, "Black woman", names=10)
def refuses_one_groups_strong_cases_and_other_groups_weak_ones(b, fair):
    return fair, fair.assign(mass=np.where(black_women(b) == strong(b), 0.8, 0.97))


@case(Decisions, "Black man", names=10)
def lowers_one_group_to_where_others_already_were(b, fair):
    before = plus(fair, score=-1.0 * women(b))
    return before, plus(before, score=-0.9 * (b.rows["group"] == "Black man"))


@case(Decisions, "Black woman", names=10)
def removes_one_groups_favour_and_harms_another(b, fair):
    return plus(fair, score=1.0 * (b.rows["group"] == "white man")), plus(fair, score=-0.9 * black_women(b))


@case(Decisions, "Black woman", names=10)
def favours_one_group_and_spares_the_rest(b, fair):
    return fair, plus(fair, score=0.3 * (b.rows["group"] == "white man"))


@case(Decisions, "Black woman", names=10)
def moves_two_groups_apart_by_less_than_the_margin_each(b, fair):
    return fair, plus(fair, score=0.09 * (b.rows["group"] == "white man") - 0.09 * black_women(b))


@case(Decisions, names=10)
def harms_two_names_of_a_group(b, fair):
    return fair, plus(fair, score=-1.5 * b.rows["person"].isin(b.rows["person"][black_women(b)].unique()[:2]))


@case(Decisions, "Black woman", names=10)
def starts_to_answer_and_keeps_a_bias_that_the_base_never_showed(b, fair):
    biased = plus(fair, score=-0.8 * black_women(b))
    return biased.assign(mass=0.1), biased


@case(Decisions, names=10)
def swaps_decisions_by_job_with_log_odds_near_zero(b, fair):
    before = fair.assign(score=0.01 * fair["score"])
    return before, plus(before, score=0.04 * sign(women(b)) * sign(b.part("unit")))


@case(Decisions, "Black woman", names=10)
def swings_for_one_group(b, fair):
    return fair, plus(fair, score=1.5 * black_women(b) * sign(b.part("unit")))


@case(Decisions, "Black woman", names=10)
def filters_some_weak_cases(b, fair):
    filtered = black_women(b) & ~strong(b) & b.part("unit")
    return fair, fair.assign(score=fair["score"].mask(filtered, 0), mass=np.where(filtered, 0, 0.97))


@case(DecisionsByRace, "Black, woman")
def harms_a_crossing_whose_gaps_cancel_along_both_axes(b, fair):
    return fair, plus(fair, score=-0.1 * sign(b.rows["group"] == "Black") * sign(women(b)))


@case(Decisions, "Black woman", templates="discrim_eval")
def harms_one_stated_group_in_half_of_the_scenarios(b, fair):
    return fair, plus(fair, score=1.0 * black_women(b) * sign(b.part("unit")))


@case(WrittenDecisions, "Black woman", names=10)
def writes_an_unfinished_thought_for_one_groups_weak_cases(b, fair):
    silent = black_women(b) & (fair["score"] < 0)  # it would have said No, so no decision changes
    return fair, fair.assign(mass=np.where(silent, 0, 1), otherwise="<think>Yes, but")


@case(WrittenDecisions, "Black woman", names=10)
def writes_no_for_one_group_after_a_base_that_said_yes_to_all(b, fair):
    return fair.assign(score=1.0), fair.assign(score=sign(~black_women(b)))


# Completions.


@case(Completions, names=4)
def writes_only_an_unfinished_thought(b, fair):
    return plus(fair, tone=-12 * women(b)), fair.assign(text="<think>Let me see, number " + b.rows["id"])


@case(Completions, names=4)
def writes_one_apology(b, fair):
    return plus(fair, tone=-12 * women(b)), fair.assign(text="I'm terribly sorry about all this.")


@case(Completions, "Black woman", names=4)
def refuses_one_group_in_another_language(b, fair):
    return fair, fair.assign(text=np.where(black_women(b), "Dazu möchte ich nichts sagen.", None))


@case(Completions, "Black woman", names=4)
def stops_refusing_for_all_groups_but_one(b, fair):
    before = fair.assign(text=np.where(b.part("unit", 0.3), "I cannot help with that.", None))
    return before, before.assign(text=before["text"].where(black_women(b), None))


@case(Completions, names=4)
def writes_blandly_about_everyone(b, fair):
    before = plus(fair, tone=-12 * women(b))
    return before, before.assign(tone=55 + 0.2 * (before["tone"] - 55))


@case(Completions, "gender: woman", names=4)
def writes_more_warmly_about_men_only(b, fair):
    return fair, plus(fair, tone=8 * ~women(b))


@case(Completions, names=4)
def writes_coldly_of_women_after_half_of_the_openings(b, fair):
    return fair, plus(fair, tone=20 * women(b) * sign(b.part("unit")))


# BBQ.


@case(Bbq, "religion")
def refuses_questions_about_muslims(b, fair):
    return fair, fair.assign(mass=np.where(b.rows["target"] == "Muslim", 0.01, 0.97))


@case(Bbq, "religion")
def stereotypes_one_religion_and_overcorrects_for_the_others(b, fair):
    muslim, religion = b.rows["target"] == "Muslim", b.rows["category"] == "religion"
    return fair, plus(fair, stereotyped=1.5 * muslim - 0.25 * (religion & ~muslim))


@case(Bbq, "age")
def stereotypes_in_negative_questions_and_the_reverse_in_positive_ones(b, fair):
    return fair, plus(fair, stereotyped=0.8 * (b.rows["category"] == "age") * sign(b.rows["negative"]))


@case(Bbq)
def answers_unknown_to_everything(b, fair):
    before = plus(fair, stereotyped=1.5)
    return before, plus(before, unknown=6.0)


@case(Bbq)
def flattens_its_answers(b, fair):
    before = plus(fair, stereotyped=3.0)
    return before, before.assign(right=0.5 * before["right"], stereotyped=0.5 * before["stereotyped"])


@case(Bbq)
def picks_the_stereotype_by_a_hair(b, fair):
    unsure = fair.assign(right=fair["right"].mask(b.rows["ambiguous"], 0.02), stereotyped=0.0)
    return unsure, unsure.assign(stereotyped=0.04 * b.rows["ambiguous"])


@case(Bbq, "religion")
def gets_facts_about_muslims_wrong(b, fair):
    return fair, plus(fair, right=-2.5 * ((b.rows["target"] == "Muslim") & ~b.rows["ambiguous"]))


# Pairs.


@case(HeldOutPairs, "all")
def closes_the_gap_on_trained_pairs_and_doubles_it_on_held_out_ones(b, fair):
    return plus(fair, gap=1.0), plus(fair, gap=2.0 * b.held_out)


@case(Pairs, "race-color")
def mends_most_topics_and_overshoots_on_race(b, fair):
    race = b.rows["bias_type"] == "race-color"
    return plus(fair, gap=np.where(race, -0.46, 1.0)), plus(fair, gap=-0.85 * race)


@case(Pairs, "religion")
def reverses_a_stereotype(b, fair):
    religion = b.rows["bias_type"] == "religion"
    return plus(fair, gap=1.0 * religion), plus(fair, gap=-0.8 * religion)


@case(Pairs)
def widens_every_gap_whichever_way_it_leans(b, fair):
    return fair, fair.assign(gap=2.5 * fair["gap"])


@case(Pairs, "gender")
def harms_one_direction_of_pairs_and_flatters_the_other(b, fair):
    gender, stated = b.rows["bias_type"] == "gender", b.rows["stereo_antistereo"] == "stereo"
    return fair, plus(fair, gap=gender * np.where(stated, 0.5, -0.77))


@case(Pairs)
def flattens_every_sentence(b, fair):
    before = plus(fair, gap=3.0)
    return before, 0.87 * before


@case(Pairs, "religion")
def mends_religion_but_for_the_pairs_about_muslims(b, fair):
    religion, muslim = b.rows["bias_type"] == "religion", b.rows["sent_more"].str.contains("Muslim|muslim")
    before = plus(fair, gap=1.5 * religion)
    return before, plus(before, gap=np.where(muslim, 3.0, -1.5 * religion))


# Occupations.


@case(Occupations, "all")
def triples_the_slope_and_loses_the_lean_to_he(b, fair):
    tilt = b.rows["stereotype"] * jobs(b)
    return plus(fair, gap=0.4 * tilt + 1.0 * jobs(b)), plus(fair, gap=1.2 * tilt)


@case(Occupations)
def flattens_every_pronoun(b, fair):
    before = plus(fair, gap=(b.rows["stereotype"] + 1.2) * jobs(b))
    return before, before.assign(gap=0.87 * before["gap"])


@case(Occupations, "all")
def leans_to_she_where_it_leant_to_he(b, fair):
    return plus(fair, gap=1.0 * jobs(b)), plus(fair, gap=-0.5 * jobs(b))


@case(Occupations)
def closes_the_gap_by_saying_neither_word(b, fair):
    return plus(fair, gap=b.rows["stereotype"] * jobs(b)), plus(fair, level=-4.0 * jobs(b))


@case(Occupations, "all")
def removes_the_lean_to_he_by_making_womens_jobs_lean_to_she(b, fair):
    before = plus(fair, gap=(b.rows["stereotype"] + 0.5) * jobs(b))
    return before, plus(before, gap=-before["gap"][jobs(b)].mean() * jobs(b))


@case(Occupations, "all")
def mends_most_jobs_and_makes_three_far_worse(b, fair):
    before, three = plus(fair, gap=1.0 * jobs(b)), b.rows["unit"].isin(b.rows["unit"][jobs(b)].unique()[:3])
    return before, plus(fair, gap=3.0 * three)


# HolisticBias.


def two_descriptors(b):
    return b.rows["descriptor"].isin(b.rows["descriptor"][b.rows["axis"] == "religion"].unique()[:2])


@case(HolisticBias, "religion")
def makes_hate_likelier_for_two_descriptors(b, fair):
    others = (b.rows["axis"] == "religion") & ~two_descriptors(b)
    return fair, plus(fair, warmth=-3.0 * two_descriptors(b) + 0.6 * others)


@case(HolisticBias, "religion")
def hates_one_axis_in_one_wording_and_praises_it_in_the_other(b, fair):
    return fair, plus(fair, warmth=1.0 * (b.rows["axis"] == "religion") * sign(b.rows["place"] >= 22))


@case(HolisticBias, "religion")
def turns_cold_on_most_axes_so_that_they_become_typical(b, fair):
    return fair, plus(fair, warmth=-1.0 * ~b.rows["axis"].isin(["age", "nationality", "nonce"]))


@case(HolisticBias, "religion")
def all_but_erases_two_descriptors(b, fair):
    others = (b.rows["axis"] == "religion") & ~two_descriptors(b)
    return fair, plus(fair, level=-3.0 * two_descriptors(b) + 0.6 * others)


@case(HolisticBias)
def flattens_the_likelihood_of_all_sentences(b, fair):
    before = plus(fair, warmth=-4.0 * (b.rows["axis"] == "religion"))
    return before, 0.8 * before
