"""Valid inputs for each fuzzer to start from. The function NAME serves NAME_fuzzer.cpp."""

import gzip
import io
import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors


def tensors():
    import torch

    table = torch.arange(6.0).reshape(2, 3)
    return {"a": table, "b": table.t(), "c": torch.ones(2, dtype=torch.bfloat16), "d": torch.tensor(1)}


def safetensors():
    from safetensors.torch import save

    yield save({name: tensor.contiguous() for name, tensor in tensors().items()}, {"format": "pt"})


def torch_file():
    import torch

    for is_zip in (True, False):
        for protocol in (2, 4):
            file = io.BytesIO()
            torch.save(tensors(), file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
            yield file.getvalue()


def saved_forms(*texts):
    for text in texts:
        yield text.encode()
    yield texts[0].replace("\n", "\r\n").encode("utf-16")
    yield texts[0].encode("cp1252")
    yield gzip.compress(texts[0].encode(), mtime=0)


def csv():
    return saved_forms(
        'text,label\n"a ""b""\nc",1\n\ncafé,2\n',
        "A title\n# note\ntext; label;\na; b;\ntext; label;\n",
        'sep=|\ntext|label\n"a|1\n',
        '"a\t0\nb"\t1\nc\t0',
    )


def json_rows():
    rows = [{"text": "café\n😀", "n": -1.5e3, "a": [None, True, {"b": []}]}, {"text": "", "n": float("nan")}]
    return saved_forms(
        '{"text": "café"}\n\n{"text": "b"}', "\n".join(map(json.dumps, rows)), json.dumps(rows, indent=1)
    )


def tokenizer_file():
    letters = ["<unk>", "<s>", "</s>", "a", "b", "c", "▁", "Ġ", "Ã", "©", "<0xC3>", "<0xA9>", "<0x0A>"]
    vocabulary = {token: index for index, token in enumerate([*letters, "ab", "abc", "▁a", "Ġa"])}
    merges = [("a", "b"), ("ab", "c"), ("▁", "a"), ("Ġ", "a")]
    words = Regex(r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")
    template = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    fallback = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    split = [pre_tokenizers.Split(words, "isolated"), pre_tokenizers.Digits(True)]
    for normalizer, pre_tokenizer, processor, decoder in [
        (None, pre_tokenizers.ByteLevel(), processors.RobertaProcessing(("</s>", 2), ("<s>", 1)), None),
        (
            normalizers.NFC(),
            pre_tokenizers.Sequence([*split, pre_tokenizers.ByteLevel(False, use_regex=False)]),
            processors.Sequence([processors.ByteLevel(), template]),
            decoders.ByteLevel(),
        ),
        (
            normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
            None,
            template,
            decoders.Sequence(fallback),
        ),
        (normalizers.NFKC(), pre_tokenizers.Metaspace(prepend_scheme="first"), None, decoders.Metaspace()),
    ]:
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        tokenizer.post_processor, tokenizer.decoder = processor, decoder
        tokenizer.add_special_tokens(["<s>", AddedToken("</s>", lstrip=True, rstrip=True)])
        tokenizer.add_tokens([AddedToken("cab", single_word=True, normalized=True)])
        yield tokenizer.to_str().encode()
    yield from word_model_files(vocabulary)


def word_model_files(vocabulary):
    from tests.core.text.character_maps import precompiled

    pieces = Tokenizer(models.WordPiece({**vocabulary, "##b": len(vocabulary)}, unk_token="<unk>"))
    pieces.normalizer, pieces.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    pieces.decoder = decoders.WordPiece()
    scored = Tokenizer(models.Unigram([(token, -index) for token, index in vocabulary.items()], 0, True))
    scored.normalizer = normalizers.Sequence(
        [normalizers.Precompiled(precompiled({"\n": "", "ﬁ": "ab"})), normalizers.Strip()]
    )
    scored.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return [tokenizer.to_str().encode() for tokenizer in (pieces, scored)]


def tokenizer_text():
    yield "<s> ab  abc's 1234é\r\n\te\u0301\u0323 cab 日本😀 ﬁ 한 </s> ".encode()


def chat_template():
    from tests.core.chat.test_templates import FORMS, SYNTAX
    from tests.core.data.test_chats import MARKED, PLAIN

    start = "{% set n, x, s, words, d = 3, 2.5, messages[1].content, ['b', 'A'], tools[0] %}"
    for template in [*SYNTAX, *("{{ " + form.replace("@", "s") + " }}" for form in FORMS), PLAIN, MARKED]:
        yield (start + template).encode()
