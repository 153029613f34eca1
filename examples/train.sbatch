#!/bin/bash
# Trains on every node of a Slurm job; see docs/slurm.md.
#
#   sbatch --gpus-per-node=8 examples/train.sbatch CONFIG policy.parallel.data=16 [key=value ...]
#
# Options before the script's name override those below. Submit the same line again to resume.
#SBATCH --job-name=troupe
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ten minutes before the limit, the scheduler alone is told to finish its step, save and exit.
#SBATCH --signal=B:TERM@600
set -euo pipefail

# By exec, so that the signal reaches it. It calls srun itself.
exec "${TROUPE:-troupe}" run "$@" cluster.launcher=slurm
