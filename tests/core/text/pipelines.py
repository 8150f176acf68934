"""The stages of each family's tokenizer, and small tokenizers that have them."""

import json

from tokenizers import Tokenizer, trainers

from tests.core.text import samples
from tests.core.text.samples import added, byte_level, metaspace, replace, sequence, split

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
QWEN3_5_WORDS = QWEN_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
# Mistral 3's and Phi-4-mini's words end where the letters' case changes.
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def cased_words(suffix, digits):
    words = [
        rf"[^\r\n\p{{L}}\p{{N}}]?{letters}{suffix}" for letters in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")
    ]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


def split_before_bytes(words, **settings):
    return {"pre_tokenizer": sequence("pretokenizers", split(words) | settings, byte_level(use_regex=False))}


SPECIALS = ["<unk>", "<s>", "</s>"]
TEMPLATE = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": "end", "type_id": 0}},
    ],
    "pair": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": "end", "type_id": 0}},
        {"Sequence": {"id": "B", "type_id": 1}},
        {"SpecialToken": {"id": "<s>", "type_id": 1}},
    ],
    "special_tokens": {
        "<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]},
        "end": {"id": "end", "ids": [2, 0], "tokens": ["</s>", "<unk>"]},
    },
}
FRAME = {"sep": ["</s>", 2], "cls": ["<s>", 1]}
SENTENCEPIECE = {
    "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
    "post_processor": TEMPLATE,
    "decoder": sequence(
        "decoders",
        replace(" ", String="▁"),
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ),
}
BYTE_LEVEL = {"model": {}, "pre_tokenizer": byte_level(), "decoder": byte_level()}
FAMILIES = {
    "llama2": SENTENCEPIECE
    | {
        "normalizer": sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace("▁", String=" ")),
        "added_tokens": [
            added("<|user|>", rstrip=True),
            added("<pad>", normalized=True),
            added("<sep>", normalized=True, special=True),
        ],
    },
    "mistral": SENTENCEPIECE | {"pre_tokenizer": metaspace(prepend_scheme="first", split=False)},
    "old_metaspace": {
        "model": {"unk_token": "<unk>"},
        "normalizer": {"type": "NFKC"},
        "pre_tokenizer": metaspace(add_prefix_space=True),
        "decoder": metaspace(add_prefix_space=True),
        "post_processor": {"type": "BertProcessing", **FRAME},
    },
    "llama3": BYTE_LEVEL
    | {
        "model": {"ignore_merges": True},
        "pre_tokenizer": sequence("pretokenizers", split(LLAMA3_WORDS), byte_level(use_regex=False)),
        "post_processor": sequence("processors", byte_level(), TEMPLATE),
    },
    "qwen": BYTE_LEVEL
    | {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": sequence("pretokenizers", split(QWEN_WORDS), byte_level(use_regex=False)),
        "post_processor": byte_level(),
    },
    "qwen3_5": BYTE_LEVEL | {"normalizer": {"type": "NFC"}} | split_before_bytes(QWEN3_5_WORDS),
    "mistral3": BYTE_LEVEL
    | {"model": {"ignore_merges": True}}
    | split_before_bytes(cased_words("", r"\p{N}")),
    "phi4": BYTE_LEVEL
    | split_before_bytes(
        cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"), behavior="Removed", invert=True
    ),
    "gemma": SENTENCEPIECE
    | {
        "normalizer": replace("▁", String=" "),
        "pre_tokenizer": split("") | {"pattern": {"String": " "}, "behavior": "MergedWithPrevious"},
        "decoder": sequence("decoders", replace(" ", String="▁"), {"type": "ByteFallback"}, {"type": "Fuse"}),
        "added_tokens": [added(run) for run in ["\n", "\n\n", "▁▁"]],
    },
    "smollm2": BYTE_LEVEL
    | {
        "pre_tokenizer": sequence(
            "pretokenizers", {"type": "Digits", "individual_digits": True}, byte_level()
        )
    },
    "phi": BYTE_LEVEL | {"added_tokens": [added(run, normalized=True) for run in ["  ", "    ", "\t\t"]]},
    "bart": BYTE_LEVEL
    | {
        "added_tokens": [added("<mask>", lstrip=True, special=True)],
        "post_processor": {
            "type": "RobertaProcessing",
            "trim_offsets": True,
            "add_prefix_space": False,
            **FRAME,
        },
    },
    "prefix_space": BYTE_LEVEL | {"pre_tokenizer": byte_level(add_prefix_space=True)},
}


def train_tokenizer(folder, stages):
    untrained = {**stages, "model": samples.bpe([], **stages["model"]), "added_tokens": []}
    tokenizer = Tokenizer.from_str(json.dumps(untrained))
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=SPECIALS + (samples.FALLBACK_TOKENS if stages["model"].get("byte_fallback") else []),
        initial_alphabet=samples.BYTE_LEVEL_TOKENS if stages["decoder"]["type"] == "ByteLevel" else [],
        limit_alphabet=256,
        show_progress=False,
    )
    # SentencePiece learns word by word, so no merge spans two words.
    words = [f" {word}" for word in samples.PROSE.split()] + samples.SPACES
    tokenizer.train_from_iterator(words * 5, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    if model["ignore_merges"]:  # leaves words that only the whole-word lookup finds
        model["merges"] = model["merges"][:-50]
    tokens = [added(token, special=True) for token in SPECIALS] + stages.get("added_tokens", [])
    return samples.write_tokenizer(folder, **{**stages, "model": model, "added_tokens": tokens})
