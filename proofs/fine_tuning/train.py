"""Trains a tiny, randomly initialised model on the exports in the working folder. It runs where TRL is."""

import json
import math
from pathlib import Path

import trl
from transformers import (
    AutoTokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    set_seed,
)

from sayso_client.datasets import load_export

STEPS = 3
TRAINERS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig),
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
    "kto": (trl.KTOTrainer, trl.KTOConfig),
    "reward": (trl.RewardTrainer, trl.RewardConfig),
}

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
# With its 49,152 tokens, the output layer would be nearly all of the work.
tokenizer = tokenizer.train_new_from_iterator(Path("kto.jsonl").read_text().splitlines(), 600)
# SmolLM2's own template ignores tools. Qwen2.5's has the same turn markers, and TRL ships it.
tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / "qwen2_5.jinja").read_text()


def tiny(kind):
    set_seed(0)
    size = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    return kind(LlamaConfig(vocab_size=len(tokenizer), num_labels=1, **size, **ids))


def train(format):
    trainer_class, config_class = TRAINERS[format]
    rows = load_export(f"{format}.jsonl")
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 1}
    config = config_class(
        output_dir=format,
        max_length=None,
        max_steps=STEPS,
        per_device_train_batch_size=2,
        use_cpu=True,
        bf16=False,
        logging_nan_inf_filter=False,
        **quiet,
    )
    trainer = trainer_class(
        model=tiny(LlamaForSequenceClassification if format == "reward" else LlamaForCausalLM),
        args=config,
        train_dataset=rows,
        processing_class=tokenizer,
        **{"ref_model": tiny(LlamaForCausalLM)} if format in ("dpo", "kto") else {},
    )
    assert len(trainer.train_dataset) == len(rows), f"{format}: rows were dropped"
    seen = " ".join(
        tokenizer.decode(ids)
        for row in trainer.train_dataset
        for name, ids in row.items()
        if name.endswith("ids")
    )
    assert "<tools>" in seen, f"{format}: the tools did not reach the model"
    assert '"amount": 129.5' in seen, f"{format}: the edit did not reach the model"
    assert "refund all of it" not in seen, f"{format}: words that nobody approved reached the model"
    origins = [json.loads(each) for each in rows["origin"]]
    assert any("It never came." in each["reasons"] for each in origins), f"{format}: a reason is missing"
    for text in ("It never came.", *(each["invocation_id"] for each in origins)):
        assert text not in seen, f"{format}: a row's origin reached the model"
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == STEPS, losses
    assert all(map(math.isfinite, losses)), losses
    return {"rows": len(rows), "losses": losses}


Path("trained.json").write_text(
    json.dumps({"trl": trl.__version__} | {each: train(each) for each in TRAINERS})
)
