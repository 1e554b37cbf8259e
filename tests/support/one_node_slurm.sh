#!/usr/bin/env bash
# Runs a command beside a real one-node Slurm, in a network namespace that has only loopback.
# As root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2:
#   tests/support/one_node_slurm.sh .venv/bin/pytest tests/runners/test_slurm.py
set -euo pipefail
if [ -z "${REGRL_OWN_SLURM:-}" ]; then
  REGRL_OWN_SLURM=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
# getaddrinfo finds no IPv4 at all unless there is an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

home=$(mktemp -d)
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
mungekey --create --keyfile="$home/munge.key"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=regrl
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
CONF

started=()
finish() {
  scancel --me || true
  while [ -n "$(squeue --noheader)" ]; do sleep 1; done  # A job cannot end without the daemons.
  kill "${started[@]}"
  wait
  rm -rf "$home"
}
trap finish EXIT
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2>"$home/munge.log" &
started+=($!)
sleep 1
slurmctld -D 2>"$home/slurmctld.log" &
started+=($!)
slurmd -D 2>"$home/slurmd.log" &
started+=($!)
until [ "$(sinfo --noheader --partition=low --format=%t 2>/dev/null)" = idle ]; do
  [ "$SECONDS" -lt 30 ] || { tail "$home"/*.log; exit 1; }
  sleep 1
done
"$@"
