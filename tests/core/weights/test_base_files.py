"""The forms in which people have their base models."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig

from tests.support import agreement, reference
from tests.support.architectures import ALIGNED
from tests.support.program import MPIRUN, answers, command_line, execute, read_adapter, run, the_error, train
from tests.support.tiny import edit_json, make_tiny

FIRST_STEP = {**agreement.SHOW_GRADIENTS, "shuffle": False, "global_batch_size": 4}


def quantise(tiny, **settings):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.float32, **settings)
    model = AutoModelForCausalLM.from_pretrained(
        tiny.model, quantization_config=config, dtype=torch.float32, device_map="cpu"
    )
    (tiny.model / "model.safetensors").unlink()
    model.save_pretrained(tiny.model, max_shard_size="40KB")


@pytest.mark.parametrize(
    "settings",
    [
        {"bnb_4bit_quant_type": "fp4"},
        {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
        {"bnb_4bit_quant_type": "nf4", "bnb_4bit_quant_storage": torch.bfloat16},
        {
            "bnb_4bit_quant_type": "fp4",
            "bnb_4bit_use_double_quant": True,
            "llm_int8_skip_modules": ["lm_head", "k_proj", "down_proj"],
        },
    ],
    ids=str,
)
def test_a_4_bit_checkpoint_trains_as_in_bitsandbytes(settings, tmp_path):
    tiny = make_tiny(tmp_path, ALIGNED)
    quantise(tiny, **settings)
    expected = reference.first_gradients(
        reference.load(tiny.model, tiny.adapter, load_in_4bit=False), tiny.rows()[:4]
    )
    for keep in (False, True):
        result = train(tmp_path / str(keep), **tiny.options, **FIRST_STEP, keep_expanded_weights=keep)
        agreement.assert_tensors_agree(
            agreement.gradients(result, read_adapter(tiny.adapter)), expected, 1e-4
        )
        assert "the checkpoint's 4 bits" in result.log
        assert "warning" not in result.log

    (report,) = answers("merge", **tiny.options, output_dir=tmp_path / "merged", dtype="float32")
    assert report["largest_logit_difference"] < 1e-4
    assert "quantization_config" not in json.loads((tmp_path / "merged/config.json").read_text())


@pytest.mark.parametrize(
    ("part", "named"),
    [("absmax", "absmax"), ("quant_map", "quant_map"), ("quant_state.bitsandbytes__fp4", "JSON")],
)
@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_4_bit_tensor_is_named(part, named, cut, tmp_path):
    tiny = make_tiny(tmp_path)
    quantise(tiny)
    tensors = {
        name: tensor for path in tiny.model.glob("*.safetensors") for name, tensor in load_file(path).items()
    }
    name = f"model.layers.1.mlp.up_proj.weight.{part}"
    whole = tensors.pop(name)
    save_file({**tensors, name: whole[:-1]} if cut else tensors, tiny.model / "model.safetensors")
    message = the_error(run("eval", **tiny.options, eval_file=tiny.data))
    assert "layers.1.mlp.up_proj.weight" in message
    # Without its state, nothing shows that the codes are a 4-bit tensor.
    assert ("stored as U8" if named == "JSON" and not cut else named) in message


@pytest.mark.parametrize("as_zip", [False, True])
def test_an_old_bart_with_pickled_weights_and_a_vocabulary_file(as_zip, tmp_path):
    tiny = make_tiny(tmp_path, family="bart")
    job = {**tiny.options, "max_steps": 2}
    expected = train(tmp_path / "new", **job)

    weights = AutoModelForSeq2SeqLM.from_pretrained(tiny.model).state_dict()
    weights["model.encoder.version"] = torch.tensor([2.0])
    torch.save(weights, tiny.model / "pytorch_model.bin", _use_new_zipfile_serialization=as_zip)
    tiny.tokenizer().model.save(str(tiny.model))
    for name in ("model.safetensors", "tokenizer.json"):
        (tiny.model / name).unlink()
    names = dict.fromkeys(("unk_token", "pad_token", "mask_token"), "<s>")
    edit_json(tiny.model / "tokenizer_config.json", tokenizer_class="BartTokenizer", **names)

    found = train(tmp_path / "old", **job)
    assert found.column("loss") == expected.column("loss")
    assert "warning" not in found.log
    assert (tmp_path / "old/tokenizer.json").exists()


def test_ranks_with_different_weights_or_configs_stop(tmp_path):

    first = make_tiny(tmp_path / "first")
    for name, change, named in (
        (
            "weights",
            lambda model: save_file(
                {k: -v for k, v in load_file(model / "model.safetensors").items()},
                model / "model.safetensors",
            ),
            "base weights",
        ),
        ("config", lambda model: edit_json(model / "config.json", rms_norm_eps=0.1), "config.json"),
    ):
        second = make_tiny(tmp_path / name)
        change(second.model)
        ranks = [
            command_line("train", **tiny.options, output_dir=tmp_path / "out") for tiny in (first, second)
        ]
        assert named in the_error(execute([*MPIRUN, "-np", "1", *ranks[0], ":", "-np", "1", *ranks[1]]))
