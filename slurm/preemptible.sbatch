#!/usr/bin/env bash
# Trains through preemptions and time limits: on Slurm's warning the program saves a checkpoint,
# and the job requeues itself and resumes. From the top of the repository:
#   sbatch [--nodes=N] slurm/preemptible.sbatch [OPTION of train_fashion_mnist]...
# Checkpoints go to checkpoints/JOB_ID. Pass --checkpoint DIR to continue another job's.
#
#SBATCH --job-name=cohort-preemptible
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Warns this shell two minutes before the limit. That must be enough for a step and a save.
#SBATCH --signal=B:USR1@120
set -euo pipefail

# The ranks get SIGUSR1 for either signal: srun passes that on, but kills them on SIGTERM.
step="" warned=false
pass_on() { kill -USR1 "$step" 2>/dev/null || true; }
trap 'warned=true; pass_on' USR1 TERM

program=${BUILD_DIR:-build}/bin/train_fashion_mnist
max_restarts=${MAX_RESTARTS:-100}

restarts=${SLURM_RESTART_COUNT:-0}
echo "$(date '+%F %T') attempt $((restarts + 1)) on $SLURM_JOB_NODELIST"

# In the background, since a trap does not run until a command in the foreground has ended.
# --kill-on-bad-exit would take a stop for a crash, and leave a daemon in the next attempt's way.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=cores \
  --kill-on-bad-exit=0 --wait=60 \
  "$program" --checkpoint "checkpoints/$SLURM_JOB_ID" "$@" &
step=$!
if $warned; then pass_on; fi
# A signal ends the wait, too.
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
status=0
wait "$step" || status=$?

# 75 says that the program saved and stopped. 138 and 143 are deaths by SIGUSR1 and SIGTERM, which
# came before it could catch them. Anything else is its end, or a failure that would only repeat.
case $status in
  75 | 138 | 143) ;;
  *) exit "$status" ;;
esac

# An array's own number would stand for all of its tasks.
job=$SLURM_JOB_ID
if [[ -v SLURM_ARRAY_TASK_ID ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi

if ((restarts >= max_restarts)); then
  echo "not requeueing: MAX_RESTARTS is $max_restarts"
  exit "$status"
fi

# A busy controller fails to answer now and then, which must not end a long run.
for pause in 1 2 4 8 16 0; do
  if state=$(scontrol show job "$job"); then
    # Slurm also signals a job that it is ending, and requeueing that would undo a scancel.
    if [[ $state != *JobState=RUNNING* ]]; then
      echo "not requeueing: Slurm is ending the job"
      break
    fi
    echo "requeueing"
    if scontrol requeue "$job"; then break; fi
  fi
  sleep "$pause"
done
exit "$status"
