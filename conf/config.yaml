defaults:
  - _self_
  - model: smollm2_135m
  - dataset: starter
  - corpus: auto
  - evaluator: [pairs, perplexity]
  - method: none  # after evaluator, so that a method can change that default
  - logger: none
  - cluster: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  revision: null
  dtype: auto
  device: auto
  start_token: null

seed: 0
data_dir: ${oc.env:EVENHAND_DATA,null}
cache_dir: ${oc.env:EVENHAND_CACHE,null}  # null: the user's cache folder
cache_limit_gb: 100
save_model: auto  # true after a method, but false in a sweep
gate: false  # may the last stage ship? The exit status is 0 (pass), 3 (fail) or 4 (cannot tell)
fail_fast: false  # a gate measures its cheapest evaluators first, and stops once it has failed
pick_evaluators: false  # leave out the evaluators that cannot run, lack their data or would be void, and say so
show_table: false  # print every figure, and what it means, before the conclusion
dry_run: false  # only show the jobs, what is cached, and what they need
skip_unavailable: false  # in a sweep, record a job whose model or data cannot be had as missing, and go on
tables: {}  # a paper's tables, for the report over a sweep

hydra:
  # run.json holds the config, and nothing may be written to a folder before it is known to be this run's.
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: auto  # under outputs/multirun, named by the sweep's jobs, so that running it again finds what is done
  sweeper:
    _target_: hydra_plugins.evenhand_sweeper.Sweeper
  job:
    name: evenhand
    chdir: false
  help:
    app_name: evenhand
    template: |
      Did this change make a language model more or less biased, towards whom, is that more than noise,
      and what did it cost?

        evenhand experiment=audit model=hf model.name_or_path=ID_OR_FOLDER
        evenhand model=smollm2_360m dataset=crows_disability method=btbr 'evaluator=[pairs,perplexity]'
        evenhand -m model=gpt2,distilgpt2 method=none,btbr seed=0,1,2
        evenhand -m ... cluster=slurm     the same sweep as a job array; dry_run=true only shows it
        evenhand fetch ...                download what a run or sweep needs
        evenhand report DIR...            one page over run folders
        evenhand slots IN OUT             turn your texts or chats into templates for decisions
        evenhand cache                    show or prune the cache
        evenhand list                     what there is to choose from
        evenhand list btbr                the options of a choice, with their meanings and defaults
        evenhand method=btbr --cfg job    the whole config of a run
        evenhand --config-dir DIR ...     with your own methods, evaluators or experiments
        evenhand --hydra-help             Hydra's own flags

      == Groups (group=name) ==
      $APP_CONFIG_GROUPS
      == Options (key.key=value) ==
      $CONFIG
