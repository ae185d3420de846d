#!/usr/bin/env bash
# Trains on CPU nodes. From the top of the repository:
#   sbatch [--nodes=N] slurm/cpu.sbatch [OPTION of train_fashion_mnist]...
#
#SBATCH --job-name=cohort-cpu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=00:10:00
set -euo pipefail

program=${BUILD_DIR:-build}/bin/train_fashion_mnist

# Some versions of srun do not inherit --cpus-per-task. Each rank's BLAS uses the cores it is given.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit \
  "$program" "$@"
