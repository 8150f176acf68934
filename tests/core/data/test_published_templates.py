"""Over all templates that TRL ships: a chat is refused, or every part of its answers is trained."""

import collections
import json
import re

import jinja2

from tests.support.chats import TRL_TEMPLATES, needs_trl, reference_rendering

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "Where"}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tide table", "parameters": PORT}}]


# Words that start with Yes must be trained once, and those that start with No never.
def user(number):
    return {"role": "user", "content": f"NoAsk{number}?"}


def answer(number, **more):
    return {"role": "assistant", "content": f"YesText{number}.", **more}


def tagged(number):
    return answer(number, content=f"<think>\nYesThought{number}.\n</think>\n\nYesText{number}.")


def keyed(number):
    return answer(number, reasoning_content=f"YesThought{number}.")


def calling(*ports, as_text=False, **more):
    arguments = [json.dumps({"port": port}) if as_text else {"port": port} for port in ports]
    calls = [
        {"id": "abc123xyz", "type": "function", "function": {"name": "tide", "arguments": a}}
        for a in arguments
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls, **more}


REPLY = {"role": "tool", "name": "tide", "tool_call_id": "abc123xyz", "content": "NoReply"}
CHATS = {
    "plain": [user(1), answer(1)],
    "system": [{"role": "system", "content": "NoRules"}, user(1), answer(1)],
    "multi-turn": [user(1), answer(1), user(2), answer(2), user(3), answer(3)],
    "weights": [user(1), answer(1, content="NoText.", weight=0), user(2), answer(2, weight=1)],
    "reasoning in tags": [user(1), tagged(1)],
    "reasoning in tags, multi-turn": [user(1), tagged(1), user(2), tagged(2)],
    "reasoning under a key": [user(1), keyed(1)],
    "reasoning under a key, multi-turn": [user(1), keyed(1), user(2), keyed(2)],
    "tool call": [user(1), calling("YesCork"), REPLY, answer(2)],
    "two tool calls as strings": [user(1), calling("YesCork", "YesOslo", as_text=True)],
    "tool call with text": [user(1), calling("YesCork", content="YesText1."), REPLY, answer(2)],
    "tool call with reasoning": [
        user(1),
        calling("YesCork", reasoning_content="YesThought1."),
        REPLY,
        keyed(2),
    ],
}
# The families that can be trained here, and what their stock templates must accept.
REASONING = [name for name in CHATS if name.startswith("reasoning")]
MUST_ACCEPT = {"qwen3": CHATS, "qwen3_thinking_2507": CHATS, "deepseek_r1_distill": ["plain", *REASONING]}
WITHOUT_SYSTEM = ["plain", "multi-turn", "weights"]
MUST_ACCEPT |= {
    name: [*WITHOUT_SYSTEM, "system"]
    for name in ("gemma3", "gemma4", "phi3", "phi3_5", "phi4", "phi4_mini", "mistral_medium_3_5")
}
MUST_ACCEPT |= {"gemma": WITHOUT_SYSTEM, "mistral_v3": WITHOUT_SYSTEM, "qwen3_5_think": CHATS}


def row_of(name):
    return {"messages": CHATS[name], "tools": TOOLS if "tool" in name else None}


def accepted_chats(workbench):
    names = list(CHATS)
    while names:
        workbench.write(*map(row_of, names))
        process = workbench.start(threads=1)
        if not (errors := process.communicate()[1]):
            break
        assert process.returncode == 2, errors
        lines = {int(line) for line in re.findall(r"data\.jsonl:(\d+): ", errors)}
        assert lines, errors
        names = [name for line, name in enumerate(names, 1) if line not in lines]
    return names


def generation_prompt(template, row):
    variables = SPECIAL | {"tools": row["tools"], "add_generation_prompt": True}
    # Each template reads the reasoning from a key of its own.
    keys = ("reasoning", "thinking")
    earlier = [
        m | dict.fromkeys(keys, m["reasoning_content"]) if "reasoning_content" in m else m
        for m in row["messages"][:-1]
    ]
    try:
        return reference_rendering(template, earlier, **variables)[0]
    except (jinja2.TemplateError, TypeError):
        return None


@needs_trl
def test_no_accepted_chat_loses_a_part_of_an_answer(workbench):
    """Run with -s for the counts."""
    workbench.tokenizer.add_special_tokens(["<|im_end|>"])
    workbench.save_tokenizer()
    paths = sorted(TRL_TEMPLATES.glob("*.jinja"))
    accepted = collections.Counter()
    faults = []
    for path in paths:
        template = path.read_text()
        (workbench.model / "tokenizer_config.json").write_text(
            json.dumps(SPECIAL | {"chat_template": template})
        )
        names = accepted_chats(workbench)
        accepted.update(names)
        assert set(MUST_ACCEPT.get(path.stem, [])) <= set(names), path.stem
        if not names:
            continue
        data, prompts = workbench.prepare(threads=1), workbench.prepare(purpose="predict", threads=1)
        starts = [index for index, row in enumerate(data.rows) if not row["continues_previous"]]
        for name, start, end, prompt in zip(
            names, starts, [*starts[1:], len(data.rows)], prompts.ids, strict=True
        ):
            rows = zip(data.ids[start:end], data.trained[start:end], strict=True)
            trained = " ".join(
                workbench.spell(i for i, flag in zip(*row, strict=True) if flag) for row in rows
            )
            words = re.findall(r"Yes\w+", json.dumps(CHATS[name]).replace(r"\n", " "))
            if sorted(re.findall(r"Yes[A-Z][a-z]+\d?|No[A-Z]\w+", trained)) != sorted(words):
                faults.append((path.stem, name, trained))
            if data.ids[end - 1][: len(prompt)] != prompt or not data.trained[end - 1][len(prompt)]:
                faults.append(
                    (
                        path.stem,
                        name,
                        "predict starts elsewhere",
                        workbench.spell(prompt)[-60:],
                        workbench.spell(data.ids[end - 1])[-200:],
                    )
                )
            if name in ("plain", *REASONING) and workbench.spell(prompt) != generation_prompt(
                template, row_of(name)
            ):
                faults.append((path.stem, name, "transformers has another prompt"))
    print(f"\n{len(paths)} templates", *(f"{name}: {accepted[name]} accepted" for name in CHATS), sep="\n")
    assert not faults, "\n".join(map(str, faults))
    assert accepted["plain"] > 0.9 * len(paths)
    assert min(accepted[name] for name in CHATS) > len(paths) / 4
