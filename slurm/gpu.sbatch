#!/usr/bin/env bash
# Trains on GPU nodes, with a rank for each GPU. From the top of the repository:
#   sbatch [--partition=NAME] slurm/gpu.sbatch [OPTION of train_fashion_mnist]...
# Set both --ntasks-per-node and --gpus-per-node to the GPUs that a node has.
#
#SBATCH --job-name=cohort-gpu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=00:10:00
set -euo pipefail

program=${BUILD_DIR:-build}/bin/train_fashion_mnist

# Each rank sees all of the job's GPUs on its node, which NCCL's direct transfers need, and Cohort
# picks one by the rank's number there. --gpus-per-task would hide the others.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit \
  "$program" --device cuda "$@"
