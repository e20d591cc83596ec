"""Declare tools with `@read` and `@write`: a function's signature and docstring become a `Tool`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypedDict, TypeGuard, TypeVar, Unpack, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.alias_generators import to_camel

from agentlab.core.models import Json, Model
from agentlab.core.tools import SUBMIT_ANSWER, Tool

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
T = TypeVar("T")
Role = Literal["read", "write", "move"]

# A parameter's field has this prefix, so that it can have the name of a method of pydantic's.
_PREFIX = "argument_"
_SCALARS = ("string", "integer", "number", "boolean", "null")


class Options(TypedDict, total=False):
    route: str
    """Its path under the tools' prefix. The default is its name."""
    description: str
    """What agents are told, in place of its docstring."""
    records: str
    """The list in its reply whose items an answer may cite by `id`."""
    checks: bool
    """Whether it tries out the agent's own work, so that its costs are counted apart."""
    flatten: bool
    """Whether its one parameter is a model, whose fields are what agents send."""


class InvalidTool(TypeError):
    """A function that cannot be made into a tool."""

    def __init__(self, function: Function, problem: str) -> None:
        super().__init__(f"{function.__name__} {problem}")
        self.function, self.problem = function, problem


class _Arguments(Model):
    model_config = ConfigDict(alias_generator=lambda name: name.removeprefix(_PREFIX))


class _CamelCaseArguments(Model):
    model_config = ConfigDict(alias_generator=lambda name: to_camel(name.removeprefix(_PREFIX)))


@overload
def read(method: F) -> F: ...
@overload
def read(**options: Unpack[Options]) -> Callable[[F], F]: ...
def read(method: Function | None = None, **options: Unpack[Options]) -> Function:
    """Mark a tool that changes nothing. Agents are shown its docstring and its parameters."""
    return _mark("read", options, method) if method else functools.partial(_mark, "read", options)


@overload
def write(method: F) -> F: ...
@overload
def write(**options: Unpack[Options]) -> Callable[[F], F]: ...
def write(method: Function | None = None, **options: Unpack[Options]) -> Function:
    """Mark a tool that may change the state. The change commits with the call's receipt."""
    return _mark("write", options, method) if method else functools.partial(_mark, "write", options)


def move(method: F) -> F:
    """Mark what another actor does in a `stale_observation` fault. Return a sentence, or None."""
    return _mark("move", {}, method)


def tools_of(*sources: object, camel_case: bool = False) -> list[Tool]:
    """Make tools of marked functions, and of the marked methods of objects.

    With `camel_case`, agents spell the parameter `order_id` as `orderId`.
    """
    tools = []
    for source in sources:
        if inspect.isfunction(source):
            tool = declare(source.__name__, source, camel_case=camel_case, is_method=False)
            tools.append(_bind(tool))
        else:
            declared = declared_tools(type(source), camel_case=camel_case)
            tools += [_bind(tool, source) for tool in declared]
    return tools


def declared_tools(kind: type, *, camel_case: bool = False) -> list[Tool]:
    """Return the tools of a class, for `invoke` to call on an instance."""
    methods = marked_methods(kind, "read", "write")
    return [declare(name, method, camel_case=camel_case) for name, method in methods.items()]


def names_of(kind: type) -> tuple[str, ...]:
    """Return the names by which a case lists the tools of a class."""
    methods = marked_methods(kind, "read", "write")
    return tuple(_route(name, method).rpartition("/")[2] for name, method in methods.items())


def marked_methods(kind: type, *roles: Role) -> dict[str, Function]:
    """Return the methods that have one of these roles, by name, inherited ones included."""
    members = {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}
    return {name: each for name, each in members.items() if getattr(each, "role", None) in roles}


def declare(
    name: str, function: Function, *, camel_case: bool = False, is_method: bool = True
) -> Tool:
    """Describe a marked function as a tool. Its `handler` is the bare function, for `invoke`."""
    if getattr(function, "role", None) not in ("read", "write"):
        raise InvalidTool(function, "must be marked @read or @write")
    # Tools are listed at every call, and building a model is slow.
    declared: dict[object, Tool] = vars(function).setdefault("declared", {})
    if (key := (name, function, camel_case)) not in declared:
        declared[key] = _describe(name, function, camel_case, is_method)
    return declared[key]


def invoke(tool: Tool, arguments: BaseModel, *instance: object) -> Any:
    """Call a declared tool's function with its validated input."""
    function: Function = tool.handler
    if _options(function).get("flatten"):
        return function(*instance, arguments)
    return function(*instance, **{name.removeprefix(_PREFIX): value for name, value in arguments})


def _mark(role: Role, options: Options, function: F) -> F:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"@{role} has no option {min(unknown)!r}")
    vars(function).update(role=role, tool_options=options)
    return function


def _options(function: Function) -> Options:
    options: Options = vars(function)["tool_options"]
    return options


def _route(name: str, function: Function) -> str:
    return "/" + _options(function).get("route", name).removeprefix("/")


def _bind(tool: Tool, *instance: object) -> Tool:
    @functools.wraps(tool.handler)  # So that a mistake is reported at the user's own line.
    def handler(arguments: BaseModel) -> Any:
        return invoke(tool, arguments, *instance)

    return replace(tool, handler=handler)


def _describe(name: str, function: Function, camel_case: bool, is_method: bool) -> Tool:
    effect, options = vars(function)["role"], _options(function)
    if not (description := options.get("description") or inspect.getdoc(function)):
        raise InvalidTool(function, "needs a docstring, which is what agents are told")
    if name == SUBMIT_ANSWER or not name.isascii():
        raise InvalidTool(function, "cannot be the name of a tool")
    if inspect.iscoroutinefunction(function):
        raise InvalidTool(function, "must not be async")
    hints = get_type_hints(function, include_extras=True)
    shape, returned = _input_model(function, hints, camel_case, is_method), hints.get("return")
    schema = shape.model_json_schema()
    fits_a_query = all(map(_is_scalar, schema["properties"].values()))
    return Tool(
        name=name,
        route=_route(name, function),
        effect=effect,
        description=description,
        input=shape,
        output=returned if _is_subclass(returned, Model) else Model,
        handler=function,
        records_field=options.get("records"),
        schema=None if effect == "write" or fits_a_query else schema,
        checks=options.get("checks", False),
    )


def _input_model(function: Function, hints: Json, camel_case: bool, is_method: bool) -> type[Model]:
    parameters = list(inspect.signature(function).parameters.values())[1 if is_method else 0 :]
    for each in parameters:
        named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if not named or each.name not in hints:
            raise InvalidTool(function, f"needs a name and a type for `{each}`")
    if _options(function).get("flatten"):
        if len(parameters) != 1 or not _is_subclass(hints[parameters[0].name], BaseModel):
            raise InvalidTool(function, "must take one model, since it has `flatten=True`")
        model: type[Model] = hints[parameters[0].name]
        return model
    fields: Json = {
        _PREFIX + each.name: (hints[each.name], ... if each.default is each.empty else each.default)
        for each in parameters
    }
    base = _CamelCaseArguments if camel_case else _Arguments
    return create_model(function.__name__, __base__=base, **fields)


def _is_subclass(hint: Any, base: type[T]) -> TypeGuard[type[T]]:
    return isinstance(hint, type) and issubclass(hint, base)


def _is_scalar(schema: Json) -> bool:
    return all(each.get("type") in _SCALARS for each in schema.get("anyOf", [schema]))
