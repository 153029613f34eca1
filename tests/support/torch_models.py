"""What transformers computes, one unpadded row at a time."""

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

# The project's bound for small models. They run in float64 here, so all of the difference is the
# program's float32 rounding, about 1e-5.
TINY_TOLERANCE = 1e-4


def load_language_model(folder, dtype=torch.float64):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def load_classifier(folder, dtype=torch.float64):
    return AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype).eval()


def load_critic(folder):
    """A one-label classifier as it is, or a language model with a value head of zeros."""
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=torch.float64, num_labels=1, output_loading_info=True
    )
    if "score.weight" in report["missing_keys"]:
        torch.nn.init.zeros_(model.score.weight)
    return model.eval()


def reply_distributions(model, prompt, reply, temperature=1.0):
    """Log-probabilities of the whole vocabulary where each reply token is predicted."""
    logits = model(torch.tensor([prompt + reply[:-1]]), use_cache=False).logits
    return (logits[0, len(prompt) - 1 :].double() / (temperature or 1.0)).log_softmax(-1)


def pick(distributions, reply):
    return distributions[range(len(reply)), reply]


def reply_logprobs(model, prompt, reply, temperature=1.0):
    return pick(reply_distributions(model, prompt, reply, temperature), reply)


def reply_values(critic, prompt, reply):
    hidden = critic.base_model(torch.tensor([prompt + reply[:-1]]), use_cache=False)
    return critic.score(hidden.last_hidden_state)[0, len(prompt) - 1 :, 0]


def class_logits(model, ids):
    return model(torch.tensor([ids])).logits[0]


def assert_near(actual, expected, tolerance=TINY_TOLERANCE):
    actual, expected = (torch.as_tensor(x, dtype=torch.float64) for x in (actual, expected))
    torch.testing.assert_close(actual, expected.detach(), rtol=0, atol=tolerance)


@torch.no_grad()
def assert_logprobs_match(model, rows, tolerance=TINY_TOLERANCE):
    """Checks rows that `troupe score` printed."""
    for row in rows:
        expected = reply_logprobs(model, row["ids"][:1], row["ids"][1:])
        assert_near(row["logprobs"], expected, tolerance)


@torch.no_grad()
def assert_logits_match(model, rows, tolerance=TINY_TOLERANCE):
    for row in rows:
        assert_near(row["logits"], class_logits(model, row["ids"]), tolerance)
