"""Chat rows: ids against transformers, and masks against templates with generation markers."""

import csv
import json
import re
import shutil

import jinja2
import pytest
from tokenizers import AddedToken, Tokenizer, normalizers

from tests.support.chats import (
    CHATS,
    TEMPLATE_DATE,
    TOOL_CHAT,
    TOOLS,
    TRL_TEMPLATES,
    chat,
    needs_trl,
    published,
    reference_rendering,
)
from tests.support.paths import REAL_INPUTS, needs_real_inputs

OASST = REAL_INPUTS / "data/chat_oasst_messages.derived.jsonl"
TURN = "{{ '<pad>' + m.role + '\\n' + m.content + '<end>\\n' }}"
PROMPT = "{% if add_generation_prompt %}{{ '<pad>assistant\\n' }}{% endif %}"
PLAIN = "{{ bos_token }}{% for m in messages %}" + TURN + "{% endfor %}" + PROMPT
MARKED = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ '<pad>assistant\\n' }}"
    "{% generation %}{{ m.content + '<end>\\n' }}{% endgeneration %}{% else %}"
    + TURN
    + "{% endif %}{% endfor %}"
)
TWO_TURNS = chat("one two", "three", "four five", "the sky is blue")
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}


def use_template(workbench, template, kind="byte_level", tokens=("<end>",)):
    workbench.use_tokenizer(kind)
    workbench.tokenizer.add_special_tokens(list(tokens))
    workbench.save_tokenizer()
    (workbench.model / "tokenizer_config.json").write_text(json.dumps(SPECIAL | {"chat_template": template}))


@pytest.fixture
def bench(workbench):
    use_template(workbench, PLAIN)
    return workbench


def reference(tokenizer, template, messages, **variables):
    """The ids, and which of them overlap a generation marker."""
    text, spans = reference_rendering(template, messages, **(SPECIAL | variables))
    encoding = tokenizer.encode(text, add_special_tokens=False)
    # Phi-3's header swallows the white space that starts an answer. That does not make it a target.
    ranges = [
        (a, a + len("<|assistant|>") if text.startswith("<|assistant|>", a) else b)
        for a, b in encoding.offsets
    ]
    mask = [int(any(begin < b and a < end for a, b in spans)) for begin, end in ranges]
    return encoding.ids, mask


def taught(bench, result, row=0):
    return bench.spell([i for i, flag in zip(result.ids[row], result.trained[row], strict=True) if flag])


def warning(result, words):
    (found,) = [text for text in result.warnings if words in text]
    return found


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_a_template_without_markers_trains_the_answers_and_their_ends(workbench, kind):
    use_template(workbench, PLAIN, kind)
    chats = [TWO_TURNS, chat("assistant\n", "\n\nassistant", "<end>", " one"), chat("a", "a", "a")]
    workbench.write(*({"messages": messages} for messages in chats))
    result = workbench.prepare()
    expected = [reference(workbench.tokenizer, MARKED, messages) for messages in chats]
    assert list(zip(result.ids, result.trained, strict=True)) == expected
    assert result.eos_id == workbench.tokenizer.token_to_id("<end>")
    assert (result.rows_that_teach_eos, result.chat_template, result.warnings) == (3, PLAIN, [])
    assert "EOS taught by 3" in result.description


def test_bos_appears_once_in_training_and_prediction(workbench):
    use_template(workbench, PLAIN, "sentencepiece")
    assert workbench.encode("a")[0] == 0
    workbench.write({"messages": TWO_TURNS})
    (trained,), (prompt,) = workbench.prepare().ids, workbench.prepare(purpose="predict").ids
    assert trained.count(0) == prompt.count(0) == 1
    assert prompt == reference(workbench.tokenizer, PLAIN, TWO_TURNS[:-1], add_generation_prompt=True)[0]


@needs_real_inputs
def test_an_answer_marker_that_tokenises_differently_in_context_is_found(workbench):
    shutil.copy(REAL_INPUTS / "models/mistral-7b-v0.1/tokenizer.json", workbench.model)
    tokenizer = Tokenizer.from_file(str(workbench.model / "tokenizer.json"))
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}### User: {{ m.content }}\n"
        "{% else %}### Assistant: {{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    workbench.write({"messages": chat("Hello", "Good day")})
    result = workbench.prepare("--chat_template", template)
    assert tokenizer.encode("### Assistant:", add_special_tokens=False).ids[0] not in result.ids[0][1:]
    targets = [
        tokenizer.id_to_token(i) for i, flag in zip(result.ids[0], result.trained[0], strict=True) if flag
    ]
    assert targets == ["▁Good", "▁day", "</s>"]


def test_rows_that_lose_their_end_or_have_no_target_are_counted(bench):
    ids, mask = reference(bench.tokenizer, MARKED, TWO_TURNS)
    limit = mask.index(0, mask.index(1))  # the end of the first answer
    rows = [chat("one", "two"), chat("one two", "six " * 50), chat("one " * 50, "two"), chat("one"), []]
    bench.write(*({"messages": messages} for messages in rows), {"messages": TWO_TURNS})
    result = bench.prepare("--max_length", limit)
    assert (result.ids[2], result.trained[2]) == (ids[:limit], mask[:limit])
    assert taught(bench, result, 1).startswith("six")
    assert "3 rows kept of 6" in result.description
    assert result.rows_that_teach_eos == 2
    for line, words in [
        (2, "EOS is cut off"),
        (3, "no token to train"),
        (4, "no assistant's turn"),
        (5, "no tokens"),
    ]:
        assert f"data.jsonl:{line}: " in warning(result, words)


@pytest.mark.parametrize(
    "template",
    [
        "{% for i in range(messages|length) %}{% set m = messages[i] %}" + TURN + "{% endfor %}" + PROMPT,
        "{% set all %}" + PLAIN + "{% endset %}{{ all }}",
        "{% macro turn(m) %}"
        + TURN
        + "{% endmacro %}{% for m in messages %}{{ turn(m) }}{% endfor %}"
        + PROMPT,
        "{% set all %}" + MARKED + "{% endset %}{{ all }}",
        PLAIN.replace(PROMPT, ""),
        MARKED,
    ],
    ids=["by index", "captured", "macro", "captured markers", "no generation prompt", "markers"],
)
def test_answers_are_found_however_the_template_is_built(bench, template):
    bench.write({"messages": TWO_TURNS})
    assert taught(bench, bench.prepare("--chat_template", template)) == "three<end>\nthe sky is blue<end>\n"


def test_markers_are_honoured_and_gain_the_end_of_turn(bench):
    bench.write({"messages": chat("one", "two")})
    template = "{% for m in messages %}:{% generation %}{{ m.content }}{% endgeneration %}<end>;{% endfor %}"
    assert taught(bench, bench.prepare("--chat_template", template)) == "one<end>two<end>"


def test_answers_that_cannot_be_found_are_refused(bench):
    bench.write({"messages": TWO_TURNS})
    template = "{{ messages|length }}{{ messages|map(attribute='content')|join('<end>') }}<end>"
    assert "{% generation %}" in bench.refusal("--chat_template", template)
    result = bench.prepare("--chat_template", template, "--assistant_only_loss", "false")
    assert result.trained[0] == [0] + [1] * (len(result.ids[0]) - 1)


def test_a_template_without_an_end_of_turn_gains_eos(bench):
    bench.write({"messages": chat("one", "two")})
    result = bench.prepare(
        "--chat_template", "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
    )
    assert (taught(bench, result), result.eos_id) == ("two;</s>", 1)
    warning(result, "EOS is added")


def test_text_that_the_tokenizer_changes_keeps_its_mask(bench):
    bench.tokenizer.normalizer = normalizers.NFC()
    bench.save_tokenizer()
    bench.write(
        {"messages": chat("e\u0301 one e\u0301", "e\u0301 two o\u0308", "\u1112\u1161", "\u1112\u1161")}
    )
    result = bench.prepare()
    assert (taught(bench, result), result.warnings) == ("é two ö<end>\n하<end>\n", [])
    template = "{% for m in messages %}{{ m.content }}{{ '<end>' if m.role != 'user' else ':' }}{% endfor %}"
    assert "Save the data in Unicode's form NFC" in bench.refusal("--chat_template", template)


def test_every_way_to_write_a_chat_gives_the_same_row(bench):
    messages = chat("one two", "three", system="four")
    share_gpt = [{"from": "human", "value": "one two"}, {"from": "gpt", "value": "three", "weight": None}]
    parts = [
        m | {"content": [{"type": "text", "text": t} for t in (m["content"][:2], m["content"][2:])]}
        for m in messages
    ]
    expected = reference(bench.tokenizer, MARKED, messages)
    table = bench.folder / "data.csv"
    for row, options in [
        ({"Messages": messages, "category": "a", "text": "b"}, []),
        ({"messages": parts}, []),
        ({"conversations": [{"from": "system", "value": "four"}, *share_gpt]}, []),
        ({"conversations": share_gpt, "system": "four"}, []),
        ({"id": 1, "talk": messages}, ["--messages_column", "talk"]),
        ({"prompt": messages[:2], "completion": messages[2:]}, []),
        ({"prompt": messages[:2], "completion": "three"}, []),
    ]:
        bench.write(row)
        with table.open("w", newline="") as file:
            csv.writer(file).writerows(
                [row, [v if isinstance(v, str) else json.dumps(v) for v in row.values()]]
            )
        for path in (bench.data, table):
            result = bench.prepare(*options, files=[path])
            assert (result.ids[0], result.trained[0]) == expected, (row, path)


@pytest.mark.parametrize(
    ("completion_only", "assistant_only", "expected"),
    [
        (True, True, "d<end>\nf<end>\n"),
        (False, True, "b<end>\nd<end>\nf<end>\n"),
        (True, False, "d<end>\n<pad>user\ne<end>\n<pad>assistant\nf<end>\n"),
    ],
)
@pytest.mark.parametrize("template", [PLAIN, MARKED], ids=["plain", "marked"])
def test_the_two_loss_options_combine(bench, template, completion_only, assistant_only, expected):
    messages = chat(*"abcdef")
    bench.write({"prompt": messages[:3], "completion": messages[3:]})
    options = ["--completion_only_loss", completion_only, "--assistant_only_loss", assistant_only]
    assert taught(bench, bench.prepare(*options, "--chat_template", template)) == expected


def test_the_last_answer_is_kept_with_the_prompt_that_predict_gives(bench):
    bench.write({"messages": TWO_TURNS}, {"messages": TWO_TURNS[:3]})
    result = bench.prepare("--predict_with_generate", purpose="eval")
    prompts = bench.prepare(purpose="predict")
    assert result.carried == ["the sky is blue", "three"]
    assert result.ids[0][: result.prompt_tokens[0]] == prompts.ids[0] == prompts.ids[1]
    assert prompts.eos_id == result.eos_id


def test_where_the_template_comes_from(bench):
    bench.write({"messages": TWO_TURNS}, {"messages": TWO_TURNS, "tools": TOOLS})
    seen = set()
    template = "{{ tools or '' }}" + PLAIN

    def starts(*options):
        result = bench.prepare(*options)
        seen.add(result.fingerprint)
        assert bench.prepare("--chat_template", result.chat_template).ids == result.ids
        return "".join(bench.spell(ids)[0] for ids in result.ids)

    use_template(
        bench,
        [{"name": "tool_use", "template": "T" + template}, {"name": "default", "template": "D" + template}],
    )
    assert starts() == "DT"
    (bench.model / "chat_template.jinja").write_text("J" + template)
    assert starts() == "JJ"
    (bench.folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "C" + template}))
    assert starts("--chat_template_path", bench.folder) == "CC"
    (bench.folder / "mine.txt").write_text("F" + template + "\r\n", encoding="utf-8-sig")
    assert starts("--chat_template", bench.folder / "mine.txt") == "FF"
    assert len(seen) == 4
    assert "neither a local path nor a template" in bench.refusal("--chat_template", "Qwen/Qwen3-0.6B")


def test_a_missing_or_broken_template_matters_only_to_chats(bench):
    for template, cause in [(None, "no chat template"), ("\n{% include 'a' %}", 'line 2: the tag "include"')]:
        use_template(bench, template)
        bench.write({"text": "one"})
        result = bench.prepare()
        assert (result.chat_template, result.eos_id, result.rows_that_teach_eos) == ("", 1, 1)
        bench.write({"messages": TWO_TURNS})
        refusal = bench.refusal()
        assert cause in refusal
        assert "set chat_template" in refusal


def test_the_date_is_fixed_and_said(bench):
    template = "{{ date_string or strftime_now('%F') }}" + PLAIN
    bench.write(
        {"messages": TWO_TURNS}, {"messages": TWO_TURNS, "chat_template_kwargs": {"date_string": "today"}}
    )
    result = bench.prepare("--chat_template", template)
    assert [bench.spell(ids).split("<s>")[0] for ids in result.ids] == ["2024-07-26", "today"]
    assert "1 row of 2" in warning(result, "26 July 2024")


def test_a_role_that_the_template_ignores_is_refused(bench):
    bench.write({"messages": chat("one", "two", system="three")})
    template = PLAIN.replace("in messages", "in messages if m.role != 'system'")
    for purpose in ("train", "predict"):
        assert 'leaves out message 1, whose role is "system"' in bench.refusal(
            "--chat_template", template, purpose=purpose
        )
    rewriting = (
        PLAIN.replace("m.content", "m.content|upper if m.role == 'system' else m.content")
        .replace("+ m.content|", "+ (m.content|")
        .replace("content +", "content) +")
    )
    assert "THREE" in bench.spell(bench.prepare("--chat_template", rewriting).ids[0])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("hello", '"messages" must be a list, but it is not valid JSON'),
        (str(TWO_TURNS), "json.dumps"),
        (["hello"], 'message 1 of "messages": it is a string'),
        ([*chat("a"), {"content": "b"}], 'message 2 of "messages": it has no "role"'),
        ([{"role": "user", "text": "a"}], 'no "content"'),
        (chat(5), "its content is an integer"),
        (chat([{"type": "image"}]), "a part that is not text"),
        ([{"role": "assistant", "content": None, "tool_calls": []}], 'no "content"'),
        ([*chat("a"), {"role": "gpt-4", "content": "b"}], 'the role "gpt-4", and no assistant'),
    ],
)
def test_a_bad_chat_is_refused_by_line(bench, messages, cause):
    bench.write({"messages": TWO_TURNS}, {"messages": messages})
    refusal = bench.refusal()
    assert "data.jsonl:2: " in refusal
    assert cause in refusal


def test_a_long_chat_fits_the_bounds(bench):
    bench.write({"messages": chat(*["one two"] * 20_000)})
    result = bench.prepare("--max_length", 10**6, positions=10**6)
    assert taught(bench, result) == "one two<end>\n" * 10_000


@pytest.mark.parametrize(
    "messages",
    ["[MANY]", '[{"role": "user", "content": [MANY]}]', '[{"role": "assistant", "tool_calls": "[MANY]"}]'],
    ids=["messages", "parts", "calls"],
)
def test_millions_of_values_are_refused_before_they_are_built(bench, messages):
    bench.data.write_text('{"messages": ' + messages.replace("MANY", "{}," * 10**6 + "{}") + "}")
    assert 'data.jsonl:1: "messages" is too large for one chat' in bench.refusal()


LLAMA = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
CHATML = ["<|im_start|>", "<|im_end|>"]
# The template, the real tokenizer that serves it, and special tokens. The last ends a turn.
FAMILIES = [
    ("llama3", "smollm2-135m", LLAMA),
    ("llama3_1", "smollm2-135m", LLAMA),
    ("llama3_2", "smollm2-135m", LLAMA),
    ("qwen2_5", "smollm2-135m", CHATML),
    ("qwen3", "smollm2-135m", CHATML),
    ("smollm2", "smollm2-135m", CHATML),
    ("mistral", "mistral-7b-v0.1", ["</s>"]),
    ("phi3", "phi-3-mini", ["<|end|>"]),
    ("tinyllama", "tinyllama-1.1b-chat", ["</s>"]),
]


@needs_trl
def test_published_templates_give_the_masks_of_their_marked_versions(workbench):
    """Wherever the two write the same text. Each gets a tokenizer that has its special tokens."""
    compared = 0
    for path in sorted(TRL_TEMPLATES.glob("*_training.jinja")):
        name = path.stem.removesuffix("_training")
        stock, marked = published(name), path.read_text()
        if "endgeneration" in stock:
            marked = stock
        rows = [m for m in CHATS[:2] if text_of(stock, m) and text_of(stock, m) == text_of(marked, m)]
        # An answer that does not follow the generation prompt is rewritten, which has tests of its own.
        rows = [
            m
            for m in rows
            if text_of(stock, m).startswith(text_of(stock, m[:-1], add_generation_prompt=True))
        ]
        if not rows or "Hi." not in text_of(stock, CHATS[0]):  # some vision models' take no strings
            continue
        tokens = re.findall(r"<[^<>\s]+>", text_of(stock, rows[-1]))
        use_template(workbench, stock, tokens=tokens)
        workbench.write(*({"messages": messages} for messages in rows))
        result = workbench.prepare("--max_length", 4096)
        compared += 1
        for messages, ids, trained in zip(rows, result.ids, result.trained, strict=True):
            their_ids, mask = reference(workbench.tokenizer, marked, messages)
            assert ids == their_ids, name
            disputed = {workbench.spell([i]) for i, a, b in zip(ids, trained, mask, strict=True) if a != b}
            # Where the generation prompt opens a thought, TRL's markers start a token sooner or later.
            opens_a_thought = name.startswith(
                ("nemotron", "qwen3_5_think", "qwen3_6", "qwen3_8", "qwen3_think")
            )
            assert disputed <= ({"<think>", "\n"} if opens_a_thought else set()), name
    assert compared > 50


def text_of(template, messages, **variables):
    try:
        return reference_rendering(template, messages, **SPECIAL, **variables)[0]
    except jinja2.TemplateError:
        return None


def stock_and_marked(name):
    if name == "tinyllama":
        stock = (REAL_INPUTS / "models/tinyllama-1.1b-chat/chat_template.jinja").read_text()
        answer = "  + message['content'] + eos_token }}\n"
        return stock, stock.replace(answer, " }}{% generation %}{{ ''" + answer + "{% endgeneration %}")
    stock = published(name)
    if name == "qwen3":  # TRL's marked one also changes the text, so that earlier turns keep their thoughts
        header = "'<|im_start|>' + message.role + '\\n"
        before, turn = stock.split("{%- if loop.index0 > ns.last_query_index %}")
        turn = turn.replace(header, "'").replace(
            "{{- '<|im_end|>\\n' }}", "{{- '<|im_end|>\\n' }}{% endgeneration %}", 1
        )
        opening = "{{- " + header + "' }}{% generation %}{%- if loop.index0 > ns.last_query_index %}"
        return stock, before + opening + turn
    return stock, published(name + "_training")


@needs_trl
@needs_real_inputs
@pytest.mark.parametrize(("name", "model", "tokens"), FAMILIES, ids=[family[0] for family in FAMILIES])
def test_real_chats_have_the_ids_and_masks_of_transformers(workbench, name, model, tokens):
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer.from_file(str(REAL_INPUTS / "models" / model / "tokenizer.json"))
    tokenizer.add_special_tokens([AddedToken(t) for t in tokens if tokenizer.token_to_id(t) is None])
    tokenizer.save(str(workbench.model / "tokenizer.json"))
    config = json.loads((REAL_INPUTS / "models" / model / "tokenizer_config.json").read_text())
    special = {key: config[key] for key in SPECIAL}
    stock, marked = stock_and_marked(name)
    (workbench.model / "tokenizer_config.json").write_text(json.dumps(special | {"chat_template": stock}))

    rows = [json.loads(line) for line in OASST.read_text().splitlines()]
    assert len(rows) == 529
    # Qwen 3 drops earlier thoughts, so there the third chat gives two rows.
    rows += [{"messages": messages} for messages in CHATS if name != "qwen3" or messages != CHATS[2]]
    if name.startswith(("llama3_", "qwen")):
        rows.append({"messages": TOOL_CHAT, "tools": TOOLS})
    workbench.write(*rows)
    result = workbench.prepare("--max_length", 10**5, positions=10**5)
    prompts = workbench.prepare("--max_length", 10**5, positions=10**5, purpose="predict")
    assert (result.eos_id, result.rows_that_teach_eos) == (tokenizer.token_to_id(tokens[-1]), len(rows))

    theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)
    for row, ids, trained, prompt in zip(rows, result.ids, result.trained, prompts.ids, strict=True):
        messages, tools = row["messages"], row.get("tools")
        usual = {"tools": tools, "chat_template": stock, "strftime_now": TEMPLATE_DATE.strftime}
        their_ids, mask = reference(tokenizer, marked, messages, tools=tools, **special)
        assert their_ids == theirs.apply_chat_template(messages, **usual)["input_ids"]
        # This tokenizer joins the two newlines of Llama's header before a digit, and not before a word.
        if (
            name.startswith("llama3")
            and messages[-1]["content"].lstrip()[:1].isdigit()
            and messages[-1]["role"] == "assistant"
        ):
            their_ids[len(prompt) - 2 : len(prompt) - 1] = [tokenizer.token_to_id("Ċ")] * 2
            mask.insert(len(prompt) - 2, 0)
        assert (ids, trained) == (their_ids, mask)
        asked = messages[:-1] if messages[-1]["role"] == "assistant" else messages
        expected = theirs.apply_chat_template(asked, add_generation_prompt=True, **usual)["input_ids"]
        if name.startswith("llama3"):
            expected[-1:] = [tokenizer.token_to_id("Ċ")] * 2
        assert prompt == expected
        assert asked is messages or ids[: len(prompt)] == prompt
