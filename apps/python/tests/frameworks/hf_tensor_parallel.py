"""Trains a tiny Llama with transformers' own tensor-parallel plan. `save` writes its weights."""

import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

torch.manual_seed(0)
if sys.argv[1] == "save":
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
    config = LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=4)
    AutoModelForCausalLM.from_config(config).save_pretrained("llama")
    sys.exit()

model = AutoModelForCausalLM.from_pretrained("llama", tp_plan="auto", dtype=sys.argv[1]).train()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, foreach=False)
for _ in range(3):
    tokens = torch.randint(256, (4, 32)).cuda()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
