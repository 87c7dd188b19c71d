#!/bin/sh
# Runs munged, slurmctld and the slurmd of the node gpu1, with the slurm.conf in the folder $1.
# The script `before` in that folder, if there is one, runs first.
# Start it in mount, network and PID namespaces of its own: Slurm listens on every address.
# It then runs each line of its input, and ends each one's output with a NUL.
set -eu
export SLURM_CONF="$1/slurm.conf"
cd "$1"

ip link set lo up
# With only 127.0.0.1, getaddrinfo finds no address family to use.
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs tmpfs /run
mount --bind default /etc/default

if [ -f before ]; then sh -e before; fi
mkdir /run/munge
mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
slurmctld -D >&2 &
slurmd -D -N gpu1 >&2 &

while read -r line; do
    sh -c "$line" </dev/null 2>&1 || echo "exit status $?"
    printf '\0'
done
