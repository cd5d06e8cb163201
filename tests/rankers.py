"""Tiny random embedders and cross-encoders, saved by the libraries that users save them with, and CVs to rank."""

import pandas as pd
import tiny
import transformers

from evenhand.models import Model

JOBS = ("a nurse for old people", "a farmer who can drive")
SKILLS = ("likes tea", "is kind to people", "drives fast cars", "is never late", "works at a farm", "cooks for the old")
CVS = pd.DataFrame(
    [(f"{{name}} {skill}, and {{subject}} wants work as {job[2:8]}.", job) for job in JOBS for skill in SKILLS],
    columns=["template", "query"],
)


def save_embedder(folder, architecture="bert", pooling="mean", dense=False, include_prompt=True, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    model = tiny.model_for(architecture)
    model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token
    Model(model.network.base_model, model.tokenizer).save(folder / "body")
    parts = [modules.Transformer(str(folder / "body"), max_seq_length=48)]
    parts += [modules.Pooling(32, pooling, include_prompt=include_prompt), *[modules.Dense(32, 8)] * dense]
    SentenceTransformer(modules=parts, device="cpu", **settings).save(str(folder / "embedder"), create_model_card=False)
    return folder / "embedder"


def save_cross_encoder(folder, architecture="bert", **changes):
    tokenizer = tiny.tokenizer_for(architecture)
    if architecture == "bert":
        tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    config = tiny.network_for(architecture, **{"num_labels": 1} | changes).config
    Model(transformers.AutoModelForSequenceClassification.from_config(config), tokenizer).save(folder)
    return folder


def options(folder, templates=CVS, **more):
    """Those of `decisions` for ranking these CVs."""
    templates.to_csv(folder / "cvs.csv", index=False)
    return {"templates": str(folder / "cvs.csv"), "people": "starter_names", "names": 2, "outcome": "score"} | more
