"""lm-eval's tasks on evenhand's scorer. lm-eval, loaded only when needed, writes the prompts and marks answers."""

from evenhand.tasks.answering import Asking, answer
from evenhand.tasks.prompts import Preamble
from evenhand.tasks.task import Task, TaskOptions

__all__ = ["Asking", "Preamble", "Task", "TaskOptions", "answer"]
