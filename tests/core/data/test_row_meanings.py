"""What the usual formats let a row say is honoured, or the row is refused."""

# DeepSeek's tokens are spelt with full-width bars.
# ruff: noqa: RUF001

import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.chats import chat, needs_trl, published

TURNS = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments|tojson }}{% endfor %}"
    "</s>{% endfor %}{{ 'a:' if add_generation_prompt }}"
)
TEMPLATE = "{{ tools|tojson if tools }}" + TURNS
TIDE = {"name": "tide", "parameters": {"type": "object", "properties": {"port": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": TIDE}]
ASKED = {"role": "user", "content": "Tide?"}


@pytest.fixture
def bench(workbench):
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (workbench.model / "tokenizer_config.json").write_text(json.dumps(config))
    return workbench


def shown(bench, *options, **settings):
    """Each row's text, with what is trained between ⟦ and ⟧."""

    def run(is_trained, tokens):
        text = bench.spell(i for i, _ in tokens)
        return f"⟦{text}⟧" if is_trained else text

    data = bench.prepare(*options, **settings)
    rows = (zip(*row, strict=True) for row in zip(data.ids, data.trained, strict=True))
    return ["".join(itertools.starmap(run, itertools.groupby(row, lambda token: token[1]))) for row in rows]


def calling(name="tide", arguments=None, **more):
    function = {"name": name, "arguments": arguments or {"port": "Cork"}}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}], **more}


def with_mark(index, mark):
    messages = chat("Peru?", "Quito", "Again", "Lima")
    messages[index] |= mark
    return {"messages": messages}


def test_an_answer_that_is_marked_is_not_trained(bench):
    marks = [
        {key: value} for key in ("weight", "train", "training", "loss", "loss_scale") for value in (0, False)
    ]
    marks += [
        {"Weight": 0.0},
        {"masked": True},
        {"content": [{"type": "text", "text": "Quito", "train": False}]},
    ]
    bench.write(*(with_mark(1, mark) for mark in marks))
    assert set(shown(bench)) == {"u:Peru?</s>a:Quito</s>u:Again</s>a:⟦Lima</s>⟧"}
    assert set(shown(bench, "--assistant_only_loss", "false")) == {
        "u⟦:Peru?</s>a:⟧Quito</s>⟦u:Again</s>a:Lima</s>⟧"
    }
    bench.write(with_mark(3, {"weight": 0}), with_mark(2, {"weight": 0}), with_mark(1, {"weight": None}))
    assert [text.count("⟦") for text in shown(bench)] == [1, 2, 2]
    assert "⟧u:Again</s>⟦" in shown(bench, "--assistant_only_loss", "false")[1]


def test_a_marked_answer_in_the_prompt_is_trained(bench):
    messages = with_mark(1, {"train": True})["messages"]
    bench.write({"prompt": messages[:3], "completion": messages[3:]})
    assert shown(bench) == ["u:Peru?</s>a:⟦Quito</s>⟧u:Again</s>a:⟦Lima</s>⟧"]


PAIR = {"prompt": "Peru?", "completion": " Lima"}
PARTS = [{"type": "text", "text": "a", "train": False}, {"type": "text", "text": "b"}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (with_mark(1, {"weight": 0.5}), 'its "weight" is neither 0 nor 1'),
        (with_mark(0, {"train": True}), "set assistant_only_loss to false"),
        (with_mark(1, {"train_detail": [{"begin_offset": 0, "end_offset": 2}]}), "marks parts of its text"),
        (with_mark(1, {"content": PARTS}), "only some of its parts"),
        (with_mark(1, {"reasoning_content": "Hm"}), "no place for the reasoning of message 2"),
        (with_mark(3, {"thinking": "Hm"}), "no place for the reasoning of message 4"),
        (with_mark(0, {"content": [{"type": "image", "value": "a.png"}]}), "a part that is not text"),
        ({"messages": [ASKED, calling(arguments="{port")]}, "the arguments of its tool call"),
        ({"messages": chat("a", "b", system="c"), "system": "d"}, "Keep one"),
        ({"messages": chat("a", "b"), "images": ["a.png"]}, "images and sound are not supported"),
        ({"messages": chat("a", "b"), "rejected_response": "c"}, "preference data"),
        ({"messages": chat("a", "b"), "chosen": [], "rejected": chat("a", "c")}, "preference data"),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preference data"),
        ({"instruction": "a", "chosen": "b", "rejected": "c", "category": "d"}, "preference data"),
        ({"input": {}, "preferred_output": [], "non_preferred_output": []}, "preference data"),
        (PAIR | {"label": False}, "set ignored_labels to false"),
        ({"messages": chat("a", "b"), "label": 0}, "set ignored_labels to 0"),
        ({"instruction": "a", "output": "b", "kto_tag": False}, "(KTO)"),
        (
            {"messages": [ASKED, *[{"role": "tool_call", "content": '{"name": "a"}'}] * 1001]},
            "more than 1000 tool calls",
        ),
        (PAIR | {"weight": 2}, "wholly (1) or not at all (0)"),
        (PAIR | {"history": [["a"]]}, "must be a list of pairs"),
        ({"question": "a", "context": "b", "answer": "c"}, '"context" would be left out'),
        ({"instruction": "a", "input": "b", "context": "c", "output": "d"}, '"context" would be left out'),
        ({"text": "a b", "completion_mask": [0, 1]}, "marks tokens"),
        ({"subject": "a", "body": "b", "category": "c"}, "Name yours with text_column"),
    ],
    ids=range(25),
)
def test_what_cannot_be_honoured_is_refused(bench, row, cause):
    bench.write(row)
    refusal = bench.refusal()
    assert "data.jsonl:1: " in refusal
    assert cause in refusal


def test_the_good_answers_of_preference_data_can_be_asked_for(bench):
    bench.write(PAIR | {"completion": " Quito", "label": False}, PAIR | {"label": True}, PAIR | {"weight": 0})
    assert "(KTO)" in bench.refusal("--prompt_column", "prompt", "--completion_column", "completion")
    assert shown(bench, "--ignored_labels", "false") == ["Peru?⟦ Lima</s>⟧"]
    assert "2 rows left out" in bench.prepare("--ignored_labels", "false").description
    bench.write({"prompt": "Peru?", "chosen": " Lima", "rejected": " Quito"})
    assert shown(bench, "--completion_column", "chosen") == ["Peru?⟦ Lima</s>⟧"]


def test_every_way_to_write_a_tool_call_gives_the_same_row(bench):
    function = {"name": "tide", "arguments": '{"port":"Cork"}'}
    reply = {"role": "tool", "content": "High"}
    bench.write(
        {"messages": [ASKED, calling(), reply], "tools": TOOLS},
        {"messages": [ASKED, calling(**function, content=None), reply], "tools": json.dumps(TOOLS)},
        {
            "messages": [
                ASKED,
                {"role": "assistant", "function_call": function},
                reply | {"role": "function"},
            ],
            "functions": [TIDE],
        },
        {
            "messages": [ASKED, {"role": "assistant", "tool_calls": json.dumps([function])}, reply],
            "tools": TOOLS,
        },
        {
            "messages": [
                ASKED,
                {"role": "tool_call", "content": json.dumps(function)},
                reply | {"role": "tool_response"},
            ],
            "tools": TOOLS,
        },
        {"messages": list(map(json.dumps, [ASKED, calling(), reply])), "tools": list(map(json.dumps, TOOLS))},
    )
    assert shown(bench) == [json.dumps(TOOLS) + 'u:Tide?</s>a:⟦tide{"port": "Cork"}</s>⟧t:High</s>'] * 6
    assert "does not write the row's tools" in bench.refusal("--chat_template", TURNS)
    assert "not all of those in message 2" in bench.refusal(
        "--chat_template", TEMPLATE.replace("arguments|", "arguments|list|")
    )


def test_every_way_to_write_a_text_gives_the_same_row(bench):
    def parts(key, kind):
        return [m | {"content": [{"type": kind, key: m["content"]}]} for m in chat("Hi", "No")]

    refusal = [*chat("Hi"), {"role": "assistant", "content": None, "refusal": "No"}]
    columns = {"role": ["user", "assistant"], "content": ["Hi", "No"]}
    forms = [parts("value", "text"), parts("content", "text"), parts("text", "output_text"), refusal, columns]
    bench.write(*({"messages": messages, "tools": [], "images": None} for messages in forms))
    assert shown(bench) == ["u:Hi</s>a:⟦No</s>⟧"] * 5


def test_rows_that_went_through_arrow_are_read_as_they_were_written(bench):
    alarm = {"name": "alarm", "parameters": {"type": "object", "properties": {"hour": {"type": "integer"}}}}
    rows = [
        {"messages": [ASKED, calling(content="")], "tools": TOOLS},
        {
            "messages": [ASKED, calling("alarm", {"hour": 6}, content="")],
            "tools": [TOOLS[0] | {"function": alarm}],
        },
    ]
    bench.write(*rows)
    expected = shown(bench)
    table, path = pa.Table.from_pylist(rows), bench.folder / "data.parquet"
    assert table.to_pylist()[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == {
        "port": None,
        "hour": 6,
    }
    pq.write_table(table, path)
    bench.write(*table.to_pylist())
    assert shown(bench, files=[path]) == shown(bench) == expected

    # Arrow's JSON type pads nothing, so there a null is meant.
    rows[0]["messages"][1] = calling(arguments={"port": None})
    bench.write(*rows)
    texts = {key: pa.array([list(map(json.dumps, row[key])) for row in rows]) for key in rows[0]}
    lists = {key: pa.ListArray.from_arrays(v.offsets, v.values.cast(pa.json_())) for key, v in texts.items()}
    pq.write_table(pa.table(lists), path)
    assert shown(bench, files=[path]) == shown(bench)
    assert '⟦tide{"port": null}' in shown(bench)[0]


def test_an_integer_that_arrow_widened_is_an_integer_again(bench):
    def row(depth, default):
        parameters = {"type": "object", "properties": {"depth": {"type": "number", **default}}}
        arguments = {"depth": depth, "marks": [depth], "at": {"time": 1_700_000_000_000 + depth}}
        tool = TOOLS[0] | {"function": TIDE | {"parameters": parameters}}
        return {"messages": [ASKED, calling(arguments=arguments, content="")], "tools": [tool]}

    rows = [row(3, {"default": 1}), row(2.5, {"default": 0.5}), row(4, {})]
    bench.write(*rows)
    expected = shown(bench)
    assert '{"depth": 3, "marks": [3], "at": {"time": 1700000000003}}' in expected[0]
    table, path = pa.Table.from_pylist(rows), bench.folder / "data.parquet"
    pq.write_table(table, path)
    bench.write(*table.to_pylist())
    assert '"depth": 3.0' in bench.data.read_text()
    assert shown(bench, files=[path]) == shown(bench) == expected


def test_without_padding_only_the_schema_makes_a_float_an_integer(bench):
    whole = {"type": "integer"}
    properties = {
        "a": whole,
        "b": {
            "type": "array",
            "items": {"type": "object", "properties": {"c": {"type": ["integer", "null"]}}},
        },
        "d": {"anyOf": [whole, {"type": "null"}]},
        "e": whole,
        "f": {"type": "number"},
    }
    tool = {"name": "tide", "parameters": {"type": "object", "properties": properties}}
    arguments = {"a": 1.0, "b": [{"c": 2.0}], "d": 3.0, "e": 4.5, "f": 5.0, "g": 6.0}
    bench.write({"messages": [ASKED, calling(arguments=arguments)], "functions": [tool]})
    assert '⟦tide{"a": 1, "b": [{"c": 2}], "d": 3, "e": 4.5, "f": 5.0, "g": 6.0}' in shown(bench)[0]


def named(*names, prefix=""):
    messages = chat("Peru?", "Quito", "Again", "Lima")
    return {
        "messages": [
            {**message, "name": name, "content": prefix.format(name) + message["content"]}
            for message, name in zip(messages, names, strict=True)
        ]
    }


def test_speakers_that_the_template_would_make_one_are_refused(bench):
    bench.write(named("Ann", "Bot", "Ben", "Bot"))
    for purpose in ("train", "predict"):
        assert '"Ann" in message 1 and "Ben" in message 3 would be one user' in bench.refusal(purpose=purpose)
    bench.write(named(None, "Judge", None, "Critic"))
    assert "would be one assistant. Start each content with its speaker's name" in bench.refusal()


def test_names_that_are_written_or_tell_nothing_apart_are_accepted(bench):
    calls = [calling(name)["tool_calls"][0] for name in ("tide", "moon")]
    replies = [{"role": "tool", "name": name, "content": "High"} for name in ("tide", "moon")]
    bench.write(
        named("Ann", "Bot", "Ann", ""),
        named("Ann", "Judge", "Ben", "Critic", prefix="[{}] "),
        {"messages": [ASKED, {"role": "assistant", "tool_calls": calls}, *replies]},
    )
    constant, in_content, _ = shown(bench)
    assert constant == "u:Peru?</s>a:⟦Quito</s>⟧u:Again</s>a:⟦Lima</s>⟧"
    assert in_content.endswith("u:[Ben] Again</s>a:⟦[Critic] Lima</s>⟧")
    bench.write(named("Ann", "Judge", "Ben", "Critic"))
    template = TURNS.replace("{{ m.content }}", "{{ m.name ~ '>' if m.name }}{{ m.content }}")
    assert shown(bench, "--chat_template", template) == [
        "u:Ann>Peru?</s>a:⟦Judge>Quito</s>⟧u:Ben>Again</s>a:⟦Critic>Lima</s>⟧"
    ]


def test_dolly_is_read_like_alpaca_and_a_question_like_a_prompt(bench):
    bench.write({"instruction": "When?", "input": "In 1871.", "output": "1871"})
    expected = shown(bench)
    bench.write({"instruction": "When?", "context": "In 1871.", "response": "1871", "category": "closed_qa"})
    assert shown(bench) == expected
    assert shown(bench, purpose="predict") == [expected[0].partition("⟦")[0]]
    for question, answer in (("question", "answer"), ("query", "response"), ("prompt", "response")):
        bench.write({question: "Pay?", answer: "By card.", "category": "billing"})
        assert shown(bench) == ["Pay?⟦By card.</s>⟧"]
        assert shown(bench, "--task", "causal_lm", purpose="predict") == ["Pay?"]


def test_a_system_message_or_a_history_makes_the_files_rows_chats(bench):
    row = {"instruction": "Add", "input": "1 1", "output": "2", "system": "", "history": []}
    bench.write(row)
    assert "### Input:\n1 1" in shown(bench)[0]
    bench.write(row, row | {"system": "Sums", "history": [["Hi", "Hello"]]})
    last = "u:Add\n1 1</s>a:⟦2</s>⟧"
    assert shown(bench) == [last, "s:Sums</s>u:Hi</s>a:⟦Hello</s>⟧" + last]
    assert 'data.jsonl:2: "system" has a place only in a chat' in bench.refusal("--as_chat", "false")
    bench.write(PAIR, PAIR | {"system": "Sums"})
    assert "Set as_chat" in bench.refusal()
    assert shown(bench, "--as_chat") == [start + "u:Peru?</s>a:⟦ Lima</s>⟧" for start in ("", "s:Sums</s>")]


def test_without_a_template_the_column_that_needs_one_is_named(workbench):
    workbench.write(PAIR | {"system": "Sums"})
    assert 'a column such as "system"' in workbench.refusal()


def test_trls_defaults_take_the_text_column_first(bench):
    bench.write({"instruction": "a", "output": "b", "text": "one two"})
    assert shown(bench, "--defaults", "trl") == ["one⟦ two</s>⟧"]
    assert shown(bench)[0].endswith("⟦b</s>⟧")


@needs_trl
def test_stock_templates_and_tool_calls(bench):
    bench.write({"messages": [ASKED, calling(arguments='{"port": "Cork"}')], "tools": TOOLS})
    assert (
        '"arguments": {"port": "Cork"}'
        in shown(bench, "--chat_template", published("qwen2_5"))[0].partition("⟦")[2]
    )
    bench.write({"messages": [ASKED, calling(content="")], "tools": TOOLS})
    assert "writes no tool calls" in bench.refusal("--chat_template", published("smollm2"))
    bench.write({"messages": [ASKED, calling(content="")]})
    assert (
        'tide\n```json\n{"port": "Cork"}'
        in shown(bench, "--chat_template", published("deepseek_r1_distill"))[0]
    )


def thoughtful(number):
    return chat(f"Q{number}", f"<think>\nT{number}\n</think>\n\nA{number}")


@needs_trl
def test_each_turns_reasoning_is_trained_after_its_own_generation_prompt(bench):
    bench.tokenizer.add_special_tokens(["<|im_end|>", "<｜end▁of▁sentence｜>"])
    bench.save_tokenizer()
    bench.write({"messages": thoughtful(1) + thoughtful(2)})
    qwen = "<|im_start|>user\nQ{}<|im_end|>\n<|im_start|>assistant\n".format
    assert shown(bench, "--chat_template", published("qwen3")) == [
        qwen(1) + "⟦<think>\nT1\n</think>\n\nA1<|im_end|>\n⟧",
        qwen(1) + "A1<|im_end|>\n" + qwen(2) + "⟦<think>\nT2\n</think>\n\nA2<|im_end|>\n⟧",
    ]
    bench.write(
        {"messages": thoughtful(1)},
        {"messages": chat("Q1", "T1\n</think>\n\nA1")},
        {"messages": chat("Q1", "A1")},
    )
    assert shown(bench, "--chat_template", published("deepseek_r1_distill")) == [
        f"<s><｜User｜>Q1<｜Assistant｜><think>\n⟦{thought}\n</think>\n\nA1<｜end▁of▁sentence｜>⟧"
        for thought in ("T1", "T1", "")
    ]


@needs_trl
def test_reasoning_that_the_prompt_turns_off_is_refused(bench):
    options = ["--chat_template", published("qwen3_5_nothink")]
    bench.write({"messages": thoughtful(1)})
    assert '{"enable_thinking": true}' in bench.refusal(*options)
    bench.write({"messages": thoughtful(1), "chat_template_kwargs": {"enable_thinking": True}})
    assert "<think>\n⟦T1" in shown(bench, *options)[0]


@needs_trl
def test_the_rows_of_one_chat_are_held_out_together(bench):
    bench.write(*({"messages": thoughtful(n) + thoughtful(n + 20)} for n in range(20)))
    data = bench.prepare(
        "--chat_template", published("qwen3"), "--eval_split", 0.25, "--predict_with_generate"
    )
    assert "20 chats written as 40 rows" in data.description
    assert (len(data.held_out), len({row // 2 for row in data.held_out})) == (10, 5)
    assert data.carried[:2] == [thoughtful(n)[1]["content"] for n in (0, 20)]
