"""The products that the limit counts, against those that transformers and peft really compute."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils.flop_counter import FlopCounterMode
from transformers import LlamaConfig, LlamaForCausalLM, LlamaModel

from benchmarks.limit import LORA_RANK, products_of_step

CONFIG = LlamaConfig(
    vocab_size=50, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4
)
PROMPT, CHOSEN, REJECTED = 6, 10, 4
PAIR = {
    "chosen_ids": [1] * (PROMPT + CHOSEN),
    "chosen_labels": [-100] * PROMPT + [1] * CHOSEN,
    "rejected_labels": [-100] * PROMPT + [1] * REJECTED,
}
ROW = {"input_ids": PAIR["chosen_ids"], "labels": PAIR["chosen_labels"]}


def counted_flops(row, of_attention):
    products = products_of_step(LlamaModel(CONFIG), [row]).items()
    return sum(product.flops() * times for product, times in products if (product.batch > 1) == of_attention)


@pytest.mark.parametrize(
    ("row", "tokens", "targets"),
    # The prompt's last token predicts the first of both answers.
    [(ROW, PROMPT + CHOSEN, CHOSEN), (PAIR, PROMPT + CHOSEN + REJECTED, CHOSEN + REJECTED - 1)],
    ids=["a row", "a pair"],
)
def test_the_linear_layers(row, tokens, targets):
    model = get_peft_model(LlamaForCausalLM(CONFIG), LoraConfig(r=LORA_RANK, target_modules="all-linear"))

    def logits():
        states = model.get_decoder()(torch.ones(1, tokens, dtype=torch.long)).last_hidden_state
        return model.lm_head(states[0, -targets:])

    with FlopCounterMode(display=False) as counter:
        logits().sum().backward()
        if row is PAIR:
            with torch.no_grad(), model.disable_adapter():
                logits()
    assert counted_flops(row, of_attention=False) == counter.get_flop_counts()["Global"][torch.ops.aten.mm]


def test_a_rejected_answer_attends_to_the_prompt_and_itself():
    scores = (PROMPT + CHOSEN) ** 2 // 2 + REJECTED * PROMPT + REJECTED**2 // 2
    # Two products forward, four backward, and two for the reference.
    expected = 8 * 2 * scores * CONFIG.hidden_size * CONFIG.num_hidden_layers
    assert counted_flops(PAIR, of_attention=True) == expected
