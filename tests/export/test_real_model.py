"""A two-turn tool loop through the server, against a real model on llama.cpp's server.

It needs `llama-server` on the PATH, and PUPPETEER_TEST_GGUF, the file of a model that knows ChatML. The chat template
shows two examples, so that one as small as SmolLM2-135M-Instruct will do.
"""

import json

import openai
import pytest

from tests.cli.test_recipes_real import llama_server
from tests.export.pool import DIFFERING, serving
from tests.live_envs import served, write_env

pytestmark = pytest.mark.slow

TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nCall a tool as <tool_call>\n{"name": ..., "arguments": ...}\n</tool_call>\n' }}
{%- for tool in tools %}{{ tool.function | tojson }}{% endfor %}{{ '<|im_end|>\n' }}
{%- for city in ['Rome', 'Paris'] %}
{{- '<|im_start|>user\nWhat is the weather in ' + city + '?<|im_end|>\n<|im_start|>assistant\n' }}
{{- '<tool_call>\n{"name": "weather", "arguments": {"city": "' + city + '"}}\n</tool_call><|im_end|>\n' }}
{{- '<|im_start|>user\nThe result: 25 degrees<|im_end|>\n<|im_start|>assistant\nIt is 25 degrees.<|im_end|>\n' }}
{%- endfor %}{% endif %}
{%- for message in messages %}
{{- '<|im_start|>' + ('user\nThe result: ' if message.role == 'tool' else message.role + '\n') }}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
{{- '}\n</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""
CITIES = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": CITIES}}]


def test_a_tool_loop_runs_whole_and_streamed(cascade_folder, tmp_path):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE)
    with llama_server(tmp_path, "--jinja", "--chat-template-file", str(template)) as upstream:
        models = {name: served(upstream, name=name, timeout=900) for name in DIFFERING}
        agents = {name: {"model": name, "max_tokens": 40, "temperature": 0} for name in models}
        with serving(cascade_folder, write_env(tmp_path / "env", models, agents), timeout=900) as url:
            completions = openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions
            asked = {"model": "any", "tools": TOOLS, "stream_options": {"include_usage": True}}

            def in_pieces(**fields):
                with completions.stream(**fields) as stream:
                    pieces.append(sum(event.type == "chunk" for event in stream))
                    return stream.current_completion_snapshot

            pieces = []
            for complete in (completions.create, in_pieces):
                messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
                first = complete(**asked, messages=messages)
                (call,) = first.choices[0].message.tool_calls
                assert (call.function.name, list(json.loads(call.function.arguments))) == ("weather", ["city"])
                result = {"role": "tool", "tool_call_id": call.id, "content": "17 degrees"}
                last = complete(**asked, messages=[*messages, first.choices[0].message, result])
                print(call.function, last.choices[0].message.content, last.usage)
                assert "17" in last.choices[0].message.content
                assert last.usage.prompt_tokens > first.usage.prompt_tokens
            assert min(pieces) > 5
