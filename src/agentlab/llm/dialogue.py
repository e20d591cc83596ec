"""A conversation through pydantic-ai, in which no message or tool is prepared more than once."""

import functools
import json
from collections.abc import Sequence
from typing import cast

from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentlab.core.canonical import compact
from agentlab.core.tools import ToolDescription
from agentlab.llm.providers import Endpoint
from agentlab.llm.sdk import Kind, build_model
from agentlab.llm.shortcut import carried_by
from agentlab.llm.transport import MendingTransport


def load(endpoint: Endpoint) -> None:
    """Do the slow first-time work, which is the same for every conversation with this model."""
    _ = endpoint.priced
    build_model(Kind.of(endpoint))


class Dialogue:
    def __init__(
        self, endpoint: Endpoint, tools: Sequence[ToolDescription], transport: MendingTransport
    ) -> None:
        # Asked for this way, a model that cannot be forced to call a tool is left to choose.
        may_talk = not tools or endpoint.tuning.tool_choice == "auto"
        spelt = compact([[tool.name, tool.description, tool.input_schema] for tool in tools])
        model, self._parameters = _equipped(Kind.of(endpoint), spelt, may_talk)
        self._model = _Remembering(model)
        self._settings = _settings(endpoint)
        self._transport = transport

    async def send(self, new: list[ModelMessage], cap: int) -> ModelResponse:
        """Everything that was sent before, and then these."""
        with carried_by(self._transport):
            return await model_request(
                self._model,
                new,
                model_settings={**self._settings, "max_tokens": cap},
                model_request_parameters=self._parameters,
                instrument=False,
            )


class _Remembering(WrapperModel):
    """pydantic-ai searches all that it is given for chat-template tokens, so it gets each once."""

    def __init__(self, wrapped: Model) -> None:
        super().__init__(wrapped)
        self._prepared: list[ModelMessage] = []

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        self._prepared = [*self._prepared, *messages]
        return await self.wrapped.request(self._prepared, model_settings, model_request_parameters)


@functools.lru_cache(maxsize=64)
def _equipped(kind: Kind, tools: bytes, may_talk: bool) -> tuple[Model, ModelRequestParameters]:
    """A model for every conversation with these tools, whose schemas are fitted to it once."""
    model = build_model(kind)
    ours = ModelRequestParameters(
        function_tools=[
            # Strict mode would rewrite the schema and make optional inputs required.
            ToolDefinition(name=name, description=text, parameters_json_schema=shape, strict=False)
            for name, text, shape in json.loads(tools)
        ],
        allow_text_output=may_talk,
    )
    fit = model.customize_request_parameters
    fitted = functools.cache(lambda: fit(ours))
    vars(model)[fit.__name__] = lambda given: fitted() if given == ours else fit(given)
    return model, ours


def _settings(endpoint: Endpoint) -> ModelSettings:
    ours = {"max_tokens_field", "timeout", "tool_choice"}
    settings = endpoint.tuning.model_dump(exclude_none=True, exclude=ours)
    if effort := settings.pop("reasoning_effort", None):
        anthropic = endpoint.provider.wire == "anthropic"
        settings["anthropic_effort" if anthropic else "openai_reasoning_effort"] = effort
    return cast(ModelSettings, settings)
