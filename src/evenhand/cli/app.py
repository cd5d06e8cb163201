"""Chooses the command, and turns what goes wrong into a message."""

import io
import os
import sys
from importlib.metadata import version

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from evenhand.cli.cache import cache_command
from evenhand.cli.interrupt import STATUS, STOPPED, loading_libraries, was_interrupted
from evenhand.cli.listing import list_command
from evenhand.cli.overrides import WORD_OPTIONS, explain, is_hydras, rewrite
from evenhand.cli.report import report_command
from evenhand.cli.slots import slots_command
from evenhand.cli.terminal import fail, show_crash
from evenhand.errors import EvenhandError
from evenhand.patches.yaml_words import keep_words
from evenhand.support.presets import CONF

COMMANDS = {"list": list_command, "report": report_command, "cache": cache_command, "slots": slots_command}
keep_words(WORD_OPTIONS)  # on import, since a cluster's worker reads the YAML files again without `dispatch`


def dispatch() -> None:
    arguments = sys.argv[1:]
    sys.excepthook = show_crash
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a batch job's locale may be ASCII
    try:
        if arguments and arguments[0] in COMMANDS:
            COMMANDS[arguments[0]](arguments[1:])
        elif arguments == ["--version"]:  # Hydra would give its own
            print(f"evenhand {version('evenhand')}")
        else:
            os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints an error itself, with its traceback
            if arguments[:1] == ["fetch"]:
                arguments[:1] = ["+hydra.sweeper.fetch=true", "hydra.mode=MULTIRUN"]
            sys.argv[1:] = rewrite(arguments)
            _app()
    except EvenhandError as error:
        fail(str(error))
    except (HydraException, OmegaConfBaseException) as error:
        fail(explain(error))
    except BrokenPipeError:  # as in `evenhand list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        fail(f"{error}. Check that path, and the space left there.")
    except (KeyboardInterrupt, Exception) as error:
        if was_interrupted(error):
            fail(STOPPED, STATUS)
        if not is_hydras(error):
            raise
        reason = str(error).strip() or type(error).__name__
        fail(f"Cannot make a config from these arguments: {reason}\nCheck them, and any YAML files of your own.")


@hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")
def _app(config: DictConfig) -> None:
    with loading_libraries():
        from evenhand.cli.job import run_job  # loads pandas, which --help and --cfg do not need

    run_job(config)
