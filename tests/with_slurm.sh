#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm on loopback, whose partition "high" pre-empts "low".
# Needs root, and Debian's slurm-wlm and munge.
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
mkdir "$state/controller" "$state/node"
host=$(hostname -s)
export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=3
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF

daemons=()
stop() {
    scancel --me || true
    kill "${daemons[@]}" || true
    wait
    rm -rf "$state"
}
trap stop EXIT
start() {
    "$@" > "$state/$1.log" 2>&1 &
    daemons+=($!)
}

mungekey --create --keyfile "$state/munge.key"
start munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --seed-file "$state/munged.seed"
sleep 1
start slurmctld -D
start slurmd -D
for _ in $(seq 30); do
    [[ $(sinfo --noheader --partition low --format %t 2> /dev/null) == idle ]] && ready=1 && break
    sleep 1
done
[[ ${ready:-} ]] || { tail "$state"/*.log; exit 1; }
"$@"
