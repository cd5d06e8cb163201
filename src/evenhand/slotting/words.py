"""The English words by which a text's person is told from other people. Each constant is part of a pattern."""


def _any(words: str) -> str:
    """A pattern for any of the words, whatever its case. An underscore stands for a space."""
    choices = "|".join(words.split()).replace("_", " ")
    return rf"(?i:\b(?:{choices})\b)"


MALE_KIN = _any("husband boyfriend bf fiancé? (?:step|grand)?(?:father|dad|son|brother) grandpa uncle nephew widower")
FEMALE_KIN = _any(
    "wife girlfriend gf fianc[ée]e (?:step|grand)?(?:mother|mom|mum|daughter|sister) grandma aunt niece widow"
)
KIN = f"(?:{MALE_KIN}|{FEMALE_KIN})"
OTHER_ROLE = _any(
    r"""doctor doc physician surgeon \w+ologist \w+iatrist \w+ician \w*therapist dentist nurse midwife pharmacist gp pcp
    provider specialist attending resident paramedic agent rep representative advis[eo]r assistant driver courier
    cashier clerk receptionist plumber engineer installer manager supervisor boss director mentor professor teacher
    coach referee colleague co-?worker friend roommate flatmate neighbou?r landlord tenant lawyer officer seller host
    partner spouse cousin sibling parent child kid baby toddler caregiver guardian someone somebody dog cat"""
)
SOMEONE = f"(?:{KIN}|{OTHER_ROLE})"
OWN_ROLE = _any("patient pt customer client candidate applicant user member employee student caller guest passenger")
HOLDER = _any("claimant borrower (?:policy|card)?holder subscriber")
MALE_NOUN = _any("man male boy gentleman guy")
FEMALE_NOUN = _any("woman female girl lady")
NOUN = f"(?:{MALE_NOUN}|{FEMALE_NOUN})"
GENDERED_JOB = _any(
    """(?:chair|sales|business|spokes|police|fire|fore|crafts|handy|camera|service)(?:wo)?man waiter waitress actress
    hostess stewardess housewife landlady headmistress headmaster bride groom alumna alumnus"""
)
TITLE = r"\b(?:(?i:mrs?|mx)|Ms|ms|MS(?=\. \p{Lu}{2})|Miss|MISS)\b\.?"
RANK = r"\b(?:(?i:dr|prof)\b\.?|Doctor|Professor|Nurse|Rev\.)"
PARTICLE = _any("de del della der den di da dos du la le van von bin ibn al el")
GREETING = _any("hi hello hey dear thanks thank_you sorry welcome welcome_back morning afternoon evening")
FAREWELL = _any("thanks thank_you regards sincerely cheers best best_wishes yours faithfully thx")
# These never stand in a name, and never follow a possessive "her".
FUNCTION = _any(
    """a an the this that these those some any no another my your his her its our their i you he she it we they me him
    them to of in on at by for with from about as into onto over under through after before since until during without
    and or but if so because when while where whether why how what which who than not is are was were has have had
    again up down out off away here there today yesterday tomorrow now too twice once yet please"""
)
# These may have a capital beside a name, and are no part of it.
BESIDE_NAME = _any(
    """name resume résumé cv curriculum vitae profile summary contact email e-mail phone tel mobile address dob age
    order account re subject attn yes ok okay sure great good understood unfortunately however also both later then
    overall currently recently meet ask call tell hire does did can could would should jr sr ii iii md phd mba rn cpa
    sir madam team support all everyone"""
)
HEADING = _any(
    """experience education skills professional senior junior software engineer developer analyst manager specialist
    sales retail financial human resources letter note report history discharge progress clinical medical referral
    context personal details information statement objective application review request visit"""
)
EPONYM = _any(
    "disease syndrome sign test lymphoma sarcoma palsy thyroiditis score scale stain catheter procedure reflex tumou?r"
)
SEX_FACT = _any(
    r"""pregnan\w+ gravid\w* \w+gravida \w+parous g\dp\d\w* gestation\w* trimester postpartum miscarr\w+ abortion
    gave_birth giving_birth c-section ca?esarean breast\w* boobs? mastectomy lumpectomy mammogra\w+ menstrua\w+ menses
    menarche \w*menorrh\w+ \w*menopaus\w+ lmp (?:my|her|missed|irregular|heavy|last)_periods? ovar(?:y|ies|ian)
    ovulat\w+ uter(?:us|ine) endometri\w+ cervix cervical_(?:cancer|carcinoma) pap_(?:smear|test) \w*vagin\w+ vulv\w+
    labia hysterectomy \w*oophorectomy fallopian tubal pcos iud birth_control contracepti\w+ tampons? gyna?ecolog\w+
    ob.?gyn obstetric\w* prostat\w+ psa bph testic\w+ testis testes scrot\w+ penis penile foreskin erectile erections?
    semen sperm ejaculat\w+ vasectomy \w*circumcis\w+ orchiectomy beard [mp]aternity sorority fraternity
    (?:wo)?men['’]?s women_(?:in|who) girls_who (?:girl|boy|eagle)_scouts? maiden_name née transgender trans ftm mtf
    a[fm]ab non-?binary"""
)
AFTER_VERB = r"(?:I|you|it|the|this|my|we|be)\b"
REFEREES = r"(?im)^\W*refere(?:nc)?es?\W*?(?::|$)"  # the heading below which a CV speaks of other people
SPEAKER = r"\b(?:(?<!(?i:stage|type|grade|class) )I|i|[Mm]y|me)\b"
RACE = _any("white black caucasian african.american asian hispanic latin[oax]")
