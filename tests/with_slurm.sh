#!/usr/bin/env bash
# Runs a command beside a one-node Slurm of its own, on loopback. Needs root, and Slurm's and munge's daemons.
set -euo pipefail

state=$(mktemp -d)
chmod 755 "$state"
mkdir "$state/controller" "$state/node"
daemons=()
stop() {
    timeout 10 scancel --me || true
    kill "${daemons[@]}" || true
    wait
    rm -rf "$state"
}

export SLURM_CONF=$state/slurm.conf OFFPATH_TEST_SLURM=1
# Slurm holds a requeued job back for as long as a credential lasts.
cat > "$SLURM_CONF" << END
ClusterName=offpath-tests
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmdSpoolDir=$state/node
SlurmdPidFile=$state/node.pid
MailProg=/bin/true
JobRequeue=0
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=tests Nodes=localhost State=UP
# Its jobs wait for ever.
PartitionName=closed Nodes=localhost State=DOWN Hidden=YES
END
trap stop EXIT

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" &>> "$state/log" &
daemons+=($!)
for _ in {1..50}; do [ -S "$state/munge.socket" ] || sleep 0.1; done
slurmctld -D &>> "$state/log" &
daemons+=($!)
slurmd -D -N localhost &>> "$state/log" &
daemons+=($!)
if ! timeout 60 bash -c 'until sinfo --noheader --format=%t | grep -qx idle; do sleep 0.5; done'; then
    cat "$state/log"
    exit 1
fi

"$@"
