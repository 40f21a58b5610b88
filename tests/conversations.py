"""Tools, tool calls and formats for tests of conversations."""

import json

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's weather", "parameters": CITY}}
AS_CITY = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def user(content):
    return {"role": "user", "content": content}


def tool_call(name="weather", call_id="call_0", **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


SECOND_TURN = [
    {"role": "system", "content": "Be brief."},
    user("Is it warm in Oslo?"),
    {"role": "assistant", "content": "", "tool_calls": [tool_call(city="Oslo")]},
    {"role": "tool", "content": "4 degrees", "tool_call_id": "call_0"},
]
