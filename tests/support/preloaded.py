"""What the fork server loads once, so that no process that it forks has to."""

import gc
import importlib
import pkgutil

import agentlab
from agentlab.core.models import Model, Table

_NOT_THE_LABS_OWN_PROCESS = ("__main__", "starters", "host")
_LOADED_ON_FIRST_USE = (
    "pydantic_ai.models.openai",
    "pytest",
    "sqlalchemy.dialects.postgresql.psycopg",
    "tests.support.forked",
)


def _build(kind):
    for each in kind.__subclasses__():
        each.model_rebuild(raise_errors=False)
        _build(each)


for module in pkgutil.walk_packages(agentlab.__path__, "agentlab."):
    if not set(module.name.split(".")) & set(_NOT_THE_LABS_OWN_PROCESS):
        importlib.import_module(module.name)
for name in _LOADED_ON_FIRST_USE:
    importlib.import_module(name)
_build(Model)
_build(Table)
gc.freeze()  # Or the first collection in each child would copy every page.
