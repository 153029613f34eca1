"""Pre-training an encoder-decoder, against transformers' T5 on the same samples."""

import pytest
import torch
from tokenizers import Tokenizer
from transformers import T5Config, T5ForConditionalGeneration

from support import megatron
from support.corpora import joined, pretraining, random_documents
from support.tiny_tokenizers import EOS, PAD, VOCAB, byte_level, save_tokenizer

pytest_plugins = ["support.fixtures"]
SENTINELS = 30


@pytest.fixture
def t5(zoo, tmp_path):
    tokenizer = Tokenizer.from_str(byte_level().to_str())
    tokenizer.add_special_tokens([f"<extra_id_{i}>" for i in reversed(range(SENTINELS))])
    shape = {"d_model": 24, "d_kv": 8, "d_ff": 36, "num_layers": 1, "num_heads": 2}
    ids = {"eos_token_id": EOS, "pad_token_id": PAD, "decoder_start_token_id": PAD}
    torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config(vocab_size=VOCAB + SENTINELS, **shape, **ids))
    model.save_pretrained(tmp_path / "t5")
    save_tokenizer(tokenizer, tmp_path / "t5")
    return tmp_path / "t5", model.double().eval()


def restored(source, target):
    spans, ids = {}, []
    for token in target[:-1]:
        if token >= VOCAB:
            ids = spans[token] = []
        else:
            ids.append(token)
    assert list(spans) == [VOCAB + SENTINELS - 1 - i for i in range(len(spans))]
    assert source[-1] == target[-1] == EOS
    return joined(spans.get(token, [token]) for token in source[:-1])


def test_spans_have_the_usual_lengths_and_the_losses_follow_transformers(cli, t5, tmp_path):
    folder, model = t5
    ids = joined(random_documents(0, 100))[: 2 * 568]
    more = {"data.max_length": 512, "batch_size": 2, "steps": 2, "logging.samples": "all"}
    run = cli.train([], pretraining(folder, megatron.write(tmp_path / "set", [ids]), more))
    pairs = [(row["prompt_ids"], row["response_ids"]) for row in run.samples]
    assert {(len(source), len(target)) for source, target in pairs} == {(512, 114)}
    assert joined(restored(*pair) for pair in pairs) == ids * 2
    assert pairs[0] != pairs[2]

    optimizer = torch.optim.SGD(model.parameters(), lr=run.settings["policy.lr"])
    for step, reported in enumerate(run.series("train/loss")):
        sources, targets = map(torch.tensor, zip(*pairs[2 * step : 2 * step + 2], strict=True))
        loss = model(input_ids=sources, labels=targets).loss
        assert reported == pytest.approx(loss.item(), abs=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pretrain.reset_attention": True}, "pretrain.reset_attention is not supported"),
        ({"data.max_length": 512, "pretrain.noise_density": 0.3}, "has 30 sentinels"),
    ],
)
def test_what_spans_cannot_do_is_refused(cli, t5, changes, message):
    assert message in cli.train([], pretraining(t5[0], "unread", changes), status=2).stderr
