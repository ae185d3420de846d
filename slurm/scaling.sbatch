#!/usr/bin/env bash
# Measures training on 1, 2, 4... ranks up to the whole allocation, filling one node before it
# takes the next, and prints a table. From the top of the repository:
#   [SCALING=weak] sbatch [--nodes=N] slurm/scaling.sbatch [OPTION of train_fashion_mnist]...
# Strong scaling splits one batch over the ranks; weak scaling gives each rank a batch that large.
#
#SBATCH --job-name=cohort-scaling
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --exclusive
#SBATCH --time=00:30:00
set -euo pipefail

program=${BUILD_DIR:-build}/bin/train_fashion_mnist
batch=1024
scaling=${SCALING:-strong}
if [[ $scaling != strong && $scaling != weak ]]; then
  echo "SCALING must be strong or weak, not '$scaling'" >&2
  exit 2
fi

per_node=$SLURM_NTASKS_PER_NODE
most=$((SLURM_JOB_NUM_NODES * per_node))
counts=()
for ((ranks = 1; ranks < most; ranks *= 2)); do counts+=("$ranks"); done

echo "ranks nodes  samples/s speed-up efficiency"
for ranks in "${counts[@]}" "$most"; do
  nodes=$(((ranks + per_node - 1) / per_node))
  samples=$batch
  if [[ $scaling == weak ]]; then samples=$((batch * ranks)); fi
  speed=$(
    srun --nodes="$nodes" --ntasks="$ranks" \
      --ntasks-per-node=$(((ranks + nodes - 1) / nodes)) \
      --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores --kill-on-bad-exit \
      "$program" --epochs 2 --batch-size "$samples" "$@" | awk '/^training speed:/ { print $3 }'
  )
  alone=${alone:-${speed:?the program reported no speed}}
  awk -v ranks="$ranks" -v nodes="$nodes" -v speed="$speed" -v alone="$alone" 'BEGIN {
    gain = speed / alone
    printf "%5d %5d %10d %8.2f %9.0f%%\n", ranks, nodes, speed, gain, 100 * gain / ranks
  }'
done
