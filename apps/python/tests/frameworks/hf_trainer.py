"""Hugging Face's Trainer on a tiny Llama. Its argument is ddp, fsdp2 or zero3."""

import json
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

ZERO3 = {
    "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_clipping": "auto",
}
STRATEGIES = {
    "ddp": {"ddp_find_unused_parameters": False},
    "fsdp2": {"fsdp": True, "fsdp_config": {"version": 2}},
    "zero3": {"deepspeed": ZERO3},
}

set_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 128}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2))
samples = [{"input_ids": x, "labels": x} for x in torch.randint(8, (64, 16))]
has_gpu = torch.cuda.is_available()
arguments = TrainingArguments(
    "out",
    max_steps=3,
    learning_rate=1e-2,
    per_device_train_batch_size=2,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=not has_gpu,
    ddp_backend="nccl" if has_gpu else "gloo",
    **STRATEGIES[sys.argv[1]],
)
trainer = Trainer(model, arguments, train_dataset=samples)
trainer.train()
trainer.save_model()
if trainer.is_world_process_zero():
    print("losses:", json.dumps([each["loss"] for each in trainer.state.log_history[:3]]))
