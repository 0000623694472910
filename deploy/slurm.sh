#!/bin/bash
# Serves a model from a Slurm allocation: one worker in each task, and the router
# on the first node.
#
#   sbatch --nodes 4 --ntasks-per-node 1 --cpus-per-task 32 deploy/slurm.sh MODEL [FLAG...]
#
# Each FLAG goes to every baton serve. These variables are optional:
#
#   BATON            the program, as every node finds it (default baton)
#   CONTEXT_WORKERS  how many tasks are context workers (default half)
#   PORT             the router's port; task N takes PORT+1+N (default 8000)
#   BATON_API_KEYS   the clients' keys (default a new one, in the file api_key)
#
# The YAML, the key and the router's address go to baton-JOBID in the working folder.
#
#SBATCH --job-name=baton
#SBATCH --no-kill
#SBATCH --signal=B:TERM@60
set -euo pipefail

fail() {
	echo "slurm.sh: $1" >&2
	exit 1
}

new_key() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

[[ -n ${SLURM_JOB_ID:-} ]] || fail "this is not a Slurm job: run it with sbatch"
(($# > 0)) || fail "MODEL is missing: give a folder, or a Hugging Face name"
export BATON=${BATON:-baton} PORT=${PORT:-8000}
command -v "$BATON" >/dev/null || fail "$BATON was not found: set BATON to the program's path"
[[ $PORT =~ ^[1-9][0-9]{0,4}$ ]] || fail "PORT is $PORT: give a number"

# Slurm says where each task runs, whatever the distribution.
mapfile -t hosts < <(srun --label hostname | sort -n | awk '{print $2}')
tasks=${#hosts[@]}
((tasks > 0)) || fail "srun started no task: see its message above"
export CONTEXT_WORKERS=${CONTEXT_WORKERS:-$((tasks / 2))}
if [[ ! $CONTEXT_WORKERS =~ ^(0|[1-9][0-9]*)$ ]] || ((CONTEXT_WORKERS >= tasks)); then
	fail "CONTEXT_WORKERS is $CONTEXT_WORKERS: give a number below $tasks, so that a task is left to generate"
fi

umask 077
folder=$PWD/baton-$SLURM_JOB_ID
mkdir -p "$folder"
# Keys travel in the environment, since every user of a node can read a command line.
export BATON_INTERNAL_REQUEST_AUTH_KEY=${BATON_INTERNAL_REQUEST_AUTH_KEY:-$(new_key)}
if [[ -z ${BATON_API_KEYS:-} ]]; then
	new_key >"$folder/api_key"
	BATON_API_KEYS=$(<"$folder/api_key")
fi
export BATON_API_KEYS

# section NAME FIRST END lists the tasks from FIRST up to END.
section() {
	printf '%s:\n  num_instances: %d\n  urls:\n' "$1" $(($3 - $2))
	for ((task = $2; task < $3; task++)); do
		printf '    - %s:%d\n' "${hosts[task]}" $((PORT + 1 + task))
	done
}
{
	printf 'hostname: 0.0.0.0\nport: %d\n' "$PORT"
	section context_servers 0 "$CONTEXT_WORKERS"
	section generation_servers "$CONTEXT_WORKERS" "$tasks"
} >"$folder/disagg.yaml"

# One worker's death must not end the others. Since 22.05, srun does not inherit --cpus-per-task.
# shellcheck disable=SC2016 # each task expands these
srun --label --no-kill --kill-on-bad-exit=0 --wait=0 ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} bash -c '
	role=generation
	((SLURM_PROCID >= CONTEXT_WORKERS)) || role=context
	exec "$BATON" serve "$@" --host 0.0.0.0 --port $((PORT + 1 + SLURM_PROCID)) --server_role $role' worker "$@" &
workers=$!
"$BATON" disaggregated -c "$folder/disagg.yaml" --server_start_timeout 3600 --request_timeout 3600 --report_addr "$folder/address" &
router=$!

# The router finishes its streams before the workers go.
stopping=false
trap 'stopping=true' TERM
wait -n || true
kill -TERM "$router" 2>/dev/null || true
wait "$router" || true
kill -TERM "$workers" 2>/dev/null || true
wait || true
$stopping || fail "the router or all workers ended: see their messages above"
