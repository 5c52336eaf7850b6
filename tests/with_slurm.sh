#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm on loopback, whose partition "high" pre-empts the others.
# A job in "spot" is then cancelled, not requeued. The partition "short" and the QOS "brief" allow an hour.
# The QOS "one" lets a user submit one job at a time, and "zero" none.
# Needs root, and Debian's slurm-wlm, slurmdbd, mariadb-server and munge.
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
SelectTypeParameters=CR_CPU_Memory
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=16819
AccountingStoragePass=$state/munge.socket
AccountingStorageEnforce=limits,qos
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=3
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=short Nodes=ALL PriorityTier=1 MaxTime=60
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
CONF
cat > "$state/slurmdbd.conf" <<CONF
AuthInfo=socket=$state/munge.socket
DbdHost=$host
DbdAddr=127.0.0.1
DbdPort=16819
CommunicationParameters=NoInAddrAny
PidFile=$state/slurmdbd.pid
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
CONF
chmod 600 "$state/slurmdbd.conf"
export MYSQL_UNIX_PORT=$state/mariadb.socket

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
patiently() {
    for _ in $(seq 60); do
        "$@" > /dev/null 2>&1 && return
        sleep 1
    done
    tail "$state"/*.log
    exit 1
}
is_idle() { [[ $(sinfo --noheader --partition low --format %t) == idle ]]; }

mungekey --create --keyfile "$state/munge.key"
start munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --seed-file "$state/munged.seed"
database=(--no-defaults --user=root "--datadir=$state/mariadb")
mariadb-install-db "${database[@]}" > "$state/mariadb-install.log" 2>&1
start mariadbd "${database[@]}" --skip-networking --socket "$MYSQL_UNIX_PORT"
patiently mariadb-admin --no-defaults ping
start slurmdbd -D
patiently sacctmgr --immediate add cluster test
patiently sacctmgr --immediate add qos one MaxSubmitJobsPerUser=1
patiently sacctmgr --immediate add qos zero MaxSubmitJobsPerUser=0
patiently sacctmgr --immediate add qos brief MaxWall=60
patiently sacctmgr --immediate modify user root set qos+=one,zero,brief
start slurmctld -D
start slurmd -D
patiently is_idle
"$@"
