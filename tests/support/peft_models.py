"""LoRA adapters as the peft library makes and reads them."""

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file

from support.torch_training import Trainer, section
from support.training_checks import CHANGE_TOLERANCE, ROUNDING


@torch.no_grad()
def save_adapter(model, folder, **config):
    """Adds a random adapter, whose B is not zeros, and returns the model with it."""
    config = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", **config}
    conv1d = model.config.model_type == "gpt2"
    adapted = get_peft_model(model, LoraConfig(fan_in_fan_out=conv1d, **config))
    generator = torch.Generator().manual_seed(2)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.copy_(0.1 * torch.randn(weight.shape, generator=generator))
    adapted.float().save_pretrained(folder)
    return adapted.double().eval()


def load_adapter(base, folder):
    return PeftModel.from_pretrained(base, folder, is_trainable=True).double().eval()


def adapter_tensors(folder):
    return load_file(folder / "adapter_model.safetensors")


class LoraTrainer(Trainer):
    """The factors learn at `lora.lr`, and a score head at `lr`."""

    def __init__(self, model, settings, role):
        super().__init__(model, section(settings, f"{role}."), settings["steps"])
        self.start = {name: w.clone() for name, w in get_peft_model_state_dict(model).items()}
        self.head = [w for n, w in model.named_parameters() if "modules_to_save" in n]
        matrices = self.optimizer.param_groups[0]
        matrices["params"] = [w for n, w in model.named_parameters() if "lora_" in n]
        self.optimizer.add_param_group({**matrices, "params": self.head})
        self.optimizer.register_step_pre_hook(self._slow_the_head)
        self.head_lr, self.role["lr"] = self.role["lr"], self.role.get("lora.lr", self.role["lr"])

    def _slow_the_head(self, optimizer, *_):
        optimizer.param_groups[-1]["lr"] *= self.head_lr / self.role["lr"]

    def assert_saved(self, folder, tolerance=CHANGE_TOLERANCE):
        saved, expected = adapter_tensors(folder), get_peft_model_state_dict(self.model)
        assert saved.keys() == expected.keys()
        for name, weight in expected.items():
            change = (weight - self.start[name]).abs().max()
            assert change > 0
            allowed = tolerance * change + ROUNDING * weight.abs().max()
            assert (saved[name] - weight).abs().max() <= allowed, name
