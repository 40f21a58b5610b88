"""A two-turn tool loop and a structured output with one real client, streamed and not. It prints the four results.

    OPENAI_BASE_URL=... OPENAI_API_KEY=none python clients.py CLIENT

Each client is at its defaults: only the address is changed, and tracing and telemetry are off.
"""

import asyncio
import json
import os
import sys

from pydantic import BaseModel

os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}
MODEL, LOOP, EXTRACT = "gpt-4o", "What is the weather in Oslo?", "Name the capital of Norway."
ASKED = [{"role": "user", "content": LOOP}]


class Place(BaseModel):
    city: str


def weather(city: str) -> str:
    """Get the weather in a city."""
    return f"17 degrees in {city}"


TOOL = {"name": "weather", "description": weather.__doc__, "parameters": Place.model_json_schema()}


def chat_loop(complete):
    tools = [{"type": "function", "function": TOOL}]
    message = complete(messages=ASKED, tools=tools).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": weather(**json.loads(call.function.arguments))}
        for call in message.tool_calls
    ]
    return complete(messages=[*ASKED, message, *results], tools=tools).choices[0].message.content


async def openai_chat(stream):
    from openai import OpenAI

    completions = OpenAI().chat.completions

    def complete(**fields):
        if not stream:
            return (completions.parse if "response_format" in fields else completions.create)(model=MODEL, **fields)
        with completions.stream(model=MODEL, **fields) as events:
            return events.get_final_completion()

    looped = chat_loop(complete)
    parsed = complete(messages=[{"role": "user", "content": EXTRACT}], response_format=Place)
    return looped, parsed.choices[0].message.parsed


async def openai_responses(stream):
    from openai import OpenAI

    responses, tools = OpenAI().responses, [{"type": "function", **TOOL}]

    def respond(**fields):
        if not stream:
            return responses.parse(model=MODEL, **fields)
        with responses.stream(model=MODEL, **fields) as events:
            return events.get_final_response()

    (call,) = respond(input=LOOP, tools=tools).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": weather(**json.loads(call.arguments))}
    looped = respond(input=[*ASKED, call, result], tools=tools).output_text
    return looped, respond(input=EXTRACT, text_format=Place).output_parsed


async def litellm(stream):
    import litellm

    litellm.telemetry = False

    def complete(**fields):
        reply = litellm.completion(model=MODEL, stream=stream, **fields)
        return litellm.stream_chunk_builder(list(reply)) if stream else reply

    parsed = complete(messages=[{"role": "user", "content": EXTRACT}], response_format=Place)
    return chat_loop(complete), Place.model_validate_json(parsed.choices[0].message.content)


async def langchain(stream):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL)
    agent, structured = create_agent(model, [weather]), model.with_structured_output(Place)
    if not stream:
        return agent.invoke({"messages": ASKED})["messages"][-1].text, structured.invoke(EXTRACT)
    chunks = agent.stream({"messages": ASKED}, stream_mode="messages")
    text = "".join(chunk.text for chunk, _ in chunks if chunk.type == "AIMessageChunk")
    return text, list(structured.stream(EXTRACT))[-1]


async def pydantic_ai(stream):
    from pydantic_ai import Agent

    async def run(prompt, **settings):
        agent = Agent(f"openai:{MODEL}", **settings)
        if not stream:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    return await run(LOOP, tools=[weather]), await run(EXTRACT, output_type=Place)


async def openai_agents(stream):
    from agents import Agent, Runner, function_tool

    async def run(prompt, **settings):
        agent = Agent(name="assistant", **settings)
        if not stream:
            return (await Runner.run(agent, prompt)).final_output
        result = Runner.run_streamed(agent, prompt)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return await run(LOOP, tools=[function_tool(weather)]), await run(EXTRACT, output_type=Place)


async def main(client):
    results = [await globals()[client](stream) for stream in (False, True)]
    print(json.dumps([[text, place.city] for text, place in results]))


if __name__ == "__main__":
    assert os.environ["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
    asyncio.run(main(sys.argv[1]))
