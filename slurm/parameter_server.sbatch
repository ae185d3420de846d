#!/usr/bin/env bash
# Runs two programs as one MPI job: a parameter server on rank 0, and a trainer on every other.
# From the top of the repository:
#   sbatch [--nodes=N] slurm/parameter_server.sbatch [--data FOLDER]
#
#SBATCH --job-name=cohort-parameter-server
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=00:10:00
set -euo pipefail

server=${BUILD_DIR:-build}/bin/parameter_server
trainer=${BUILD_DIR:-build}/bin/parameter_trainer

programs=$(mktemp)
trap 'rm -f "$programs"' EXIT
cat >"$programs" <<END
0 $server
* $trainer
END

# Only srun reads that file. Both programs get the arguments that follow it.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit \
  --multi-prog "$programs" "$@"
