"""Tiny encoders, and mlm and classify as transformers computes them."""

import functools
import json
import subprocess

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForMaskedLM, AutoModelForPreTraining

from support.tiny_models import Zoo
from support.tiny_tokenizers import load_tokenizer, word_piece
from support.torch_models import load_classifier
from support.torch_training import Replay


@functools.cache
def with_mask_token():
    tokenizer = Tokenizer.from_str(word_piece().to_str())
    tokenizer.add_special_tokens(["[MASK]"])
    return tokenizer


class EncoderZoo(Zoo):
    def encoder(self, name, kind=AutoModelForMaskedLM, **changes):
        changes = {"vocab_size": with_mask_token().get_vocab_size(), **changes}
        return self._random(kind, name, 2, with_mask_token(), changes)


def load_whole(kind, folder):
    """Fails if transformers misses a tensor, or has no use for one."""
    model, report = kind.from_pretrained(folder, dtype=torch.float64, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def inputs_of(model, ids, types):
    has_types = getattr(model.config, "type_vocab_size", 0) > 1
    return {"input_ids": torch.tensor([ids])} | (
        {"token_type_ids": torch.tensor([types])} if has_types else {}
    )


class EncoderReplay(Replay):
    def __init__(self, run, model):
        self.run, self.settings = run, run.settings
        self.tokenizer = load_tokenizer(self.settings["policy.model"])
        self.policy = self.trainer("policy.", model)
        self.trainers = {"model": self.policy}
        self.metrics = []


class Classify(EncoderReplay):
    """`target` turns a row's label into what transformers takes."""

    def __init__(self, run, problem, target):
        super().__init__(run, load_classifier(run.settings["policy.model"]))
        self.policy.model.config.problem_type = problem
        self.problem, self.target = problem, target

    def step(self, step, rows):
        model, losses = self.policy.model, []
        for row in rows:
            encoded = self.tokenizer.encode(row["text"], row.get("text_pair"))
            target = torch.tensor([self.target(row["label"])])
            labels = target.double() if target.is_floating_point() else target
            out = model(**inputs_of(model, encoded.ids, encoded.type_ids), labels=labels)
            losses.append(out.loss)
            if self.problem == "single_label_classification":
                self.note(accuracy=out.logits.argmax() == target)
            elif self.problem == "multi_label_classification":
                self.note(accuracy=((out.logits > 0) == (target >= 0.5)).double().mean())
        self.update_policy(torch.stack(losses).mean(), step)


class Mlm(EncoderReplay):
    """Takes the masks from the program that tests engines/data/masking.c."""

    def __init__(self, run, program):
        self.orders = run.settings.get("mlm.sentence_order", False)
        self.kind = AutoModelForPreTraining if self.orders else AutoModelForMaskedLM
        self.printer = program.parent / "tests" / "engines_data_masking"
        super().__init__(run, load_whole(self.kind, run.settings["policy.model"]))

    def samples(self, step, rows):
        pieces = [self.tokenizer.encode(row["text"], add_special_tokens=False).ids for row in rows]
        request = json.dumps({"step": step, "orders": self.orders, "pieces": pieces})
        command = [self.printer, self.settings["policy.model"], request]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def losses(self, step, rows):
        """The mean over masked tokens, and that of the order over rows."""
        model, tokens, orders, right = self.policy.model, [], [], []
        for sample in self.samples(step, rows):
            ids, second = sample["ids"], sample["second_segment"] or len(sample["ids"])
            out = model(**inputs_of(model, ids, [int(i >= second) for i in range(len(ids))]))
            logits = (out.prediction_logits if self.orders else out.logits)[0, sample["places"]]
            originals = torch.tensor(sample["originals"])
            tokens.append(torch.nn.functional.cross_entropy(logits, originals, reduction="none"))
            right.append(logits.argmax(-1) == originals)
            if self.orders:
                order = out.seq_relationship_logits[0]
                orders.append(-order.log_softmax(-1)[sample["swapped"]])
                self.note(order_accuracy=order.argmax() == sample["swapped"])
        self.note(accuracy=torch.cat(right).double().mean())
        return torch.cat(tokens).mean(), torch.stack(orders).mean() if orders else 0

    def step(self, step, rows):
        masked, order = self.losses(step, rows)
        if self.orders:
            self.note(masked_loss=masked, order_loss=order)
        self.update_policy(masked + order, step)
