"""Logs of chat completions: LiteLLM's standard logging payloads, and the files of OpenAI's Batch API."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from puppeteer.recording.importers.records import FAILED, Record, Row, Skipped, agent_named, chat_rows, json_records
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.tables import quoted

_NO_CHAT = Skipped("are not chat completions")


def litellm_rows(payload: Record) -> Iterator[Row | Skipped]:
    messages = payload["messages"]
    if payload["status"] != "success":
        yield FAILED
    elif payload.get("cache_hit"):
        yield Skipped("were answered from a cache")
    elif payload["call_type"] not in ("completion", "acompletion"):
        yield _NO_CHAT
    elif not messages or "redacted-by-litellm" in str(messages[-1]):
        yield Skipped("have their messages redacted")
    else:
        yield from chat_rows(
            (payload.get("model_parameters") or {}) | {"messages": messages},
            payload["response"] | {"usage": payload},
            agent=agent_named(payload["model"]),
            call_id=payload.get("litellm_call_id") or payload["id"],
            cost=payload.get("response_cost"),  # 0 for a model whose price LiteLLM does not know
            seconds=max(0, payload["endTime"] - payload["startTime"]),
        )


class Batches:
    """A batch's output holds no prompts, so each result is joined to its line of an input file."""

    def __init__(self, inputs: Sequence[Path]) -> None:
        self._requests: dict[str, list[tuple[Path, Record]]] = defaultdict(list)
        for path in inputs:
            for number, line in json_records(path):
                if not (isinstance(line, dict) and "custom_id" in line and isinstance(line.get("body"), dict)):
                    raise PuppeteerError(f"{path} line {number} is no request of a batch; mend or remove it")
                self._requests[str(line["custom_id"])].append((path.parent, line["body"]))

    def rows(self, path: Path, result: Record) -> Iterator[Row | Skipped]:
        response = result.get("response")
        if result.get("error") or not response or response["status_code"] != 200:
            yield FAILED
        elif response["body"].get("object") != "chat.completion":
            yield _NO_CHAT
        else:
            request = self._request(path, str(result["custom_id"]), response["body"]["model"])
            yield from chat_rows(request, response["body"], agent=agent_named(request["model"]), call_id=result["id"])

    def _request(self, path: Path, name: str, model: str) -> Record:
        """Batches often reuse their ids. The folder tells them apart, and then the model, which may gain a date."""
        if not (found := self._requests.get(name)):
            raise PuppeteerError(
                f"no input file has the custom_id {quoted(name)}; import a folder that holds the batch's input file too"
            )
        bodies = [body for folder, body in found if folder == path.parent] or [body for _, body in found]
        named = [body for body in bodies if model.startswith(body["model"])]
        bodies = [body for body in named if body["model"] == max(one["model"] for one in named)] or bodies
        if any(body != bodies[0] for body in bodies):
            raise PuppeteerError(
                f"different requests have the custom_id {quoted(name)}; put each batch's files in a folder of their own"
            )
        return bodies[0]
