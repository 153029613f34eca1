"""The parts `doctor` and `sanitizer`."""

import os
import re
import shutil
from functools import partial

from bench.gpu.context import PRECISIONS, Check, Context, Skipped, require

TOOLS = ("racecheck", "initcheck", "memcheck", "synccheck")  # The slowest starts first.
ATTENTION_CASES = ("attention", "cached_attention", "attention_forms")
NVIDIA_KERNELS = ("nvjet", "xmma", "cutlass", "gemm", "gemv", "splitK")


def doctor(context: Context) -> list[Check]:
    def run() -> str:
        output = context.troupe("doctor", *["--quick"] * context.tiny)
        # With no usable GPU, doctor checks the CPU alone and is content.
        passed = re.findall(rf"^{context.device}\S* .* ok ", output.stdout, re.MULTILINE)
        return require(bool(passed), f"{len(passed)} cases passed on {context.device}")

    return [Check("every kernel matches the reference", run)]


def sanitized(context: Context, tool: str, *arguments: object) -> str:
    if not context.on_gpu:
        context.troupe(*arguments)
        raise Skipped("the command ran, but compute-sanitizer needs a GPU")
    path = f"{os.environ['PATH']}:/usr/local/cuda/bin"
    sanitizer = shutil.which("compute-sanitizer", path=path)
    require(sanitizer is not None, "compute-sanitizer is not on PATH; it is in the CUDA toolkit")
    options = ["--tool", tool, "--error-exitcode", "99", "--target-processes", "all"]
    # The program checks its own calls, and cuBLASLt makes some that it expects to fail.
    options += ["--report-api-errors", "no"]
    if tool in ("racecheck", "synccheck"):  # These judge a kernel's insides, whatever it is given.
        options += [w for name in NVIDIA_KERNELS for w in ("--kernel-name-exclude", f"kns={name}")]
    output = context.call(sanitizer, *options, "--print-limit", 20, context.program, *arguments)
    summaries = re.findall(r"SUMMARY: (.*)", output.stdout + output.stderr)
    clean = bool(summaries) and all(summary.startswith("0 ") for summary in summaries)
    return require(clean, "; ".join(summaries) or "compute-sanitizer printed no summary")


def sanitizer(context: Context) -> list[Check]:
    def kernels(tool: str, precision: str) -> str:
        options = ("--device", context.device, "--precision", context.precision(precision))
        run = partial(sanitized, context, tool, "doctor", "--quick", *options)
        if tool != "racecheck" or precision == "fp32":
            return run()
        # racecheck stops with an internal error in cuBLASLt's 16-bit products. Of our kernels, only
        # attention uses shared memory differently in 16 bits.
        return "attention: " + "; ".join(run("--case", case) for case in ATTENTION_CASES)

    recipe = (
        *("run", "configs/ppo_tiny.yaml", "steps=2", "data.eval=null", "threads=2"),
        *(f"output={context.folder()}", f"device={context.device}"),
        *["batch_size=4"] * context.tiny,
        "cluster.heartbeat_timeout=400",
    )
    return [
        *(
            Check(f"{tool}, {bits} kernels", partial(kernels, tool, bits))
            for tool in TOOLS
            for bits in PRECISIONS
        ),
        Check("memcheck, PPO", partial(sanitized, context, "memcheck", *recipe)),
    ]
