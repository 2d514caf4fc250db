#!/bin/bash
# Run in new network, mount and UTS namespaces, it makes them a host and then keeps them. The first
# host has the bridge, and HEAD is its pid.
#
#     host.sh ROOT NAME NUMBER HEAD
set -euo pipefail
home=$1/$2 name=$2 number=$3 head=$4
PATH=$PATH:/usr/sbin:/sbin
umask 022

for directory in /etc /var/lib; do
    layer=$home/layers$directory
    mkdir -p "$layer"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" "$directory"
done
rm -rf /etc/crane
mkdir -p /var/lib/crane
mount --bind "$home" /var/lib/crane
# The machine's own systemd and name caches are no part of this host.
mount -t tmpfs tmpfs /run

hostname "$name"
printf '%s\n' '127.0.0.1 localhost' '10.77.0.1 head' >/etc/hosts
uid=61000
for user in ada bob cyd; do
    uid=$((uid + 1))
    echo "$user:x:$uid:$uid::/:/bin/sh" >>/etc/passwd
    echo "$user:x:$uid:" >>/etc/group
done
echo 'physics:x:61100:ada' >>/etc/group

ip link set lo up
if ((head)); then
    ip link add eth0 type veth peer name "$name" netns "$head"
    nsenter --net --target "$head" ip link set "$name" master eth0 up
else
    # Otherwise it takes the lowest address of its ports, and a new host can make the others lose it.
    ip link add eth0 address 02:00:00:00:00:01 type bridge
fi
ip address add "10.77.0.$number/24" dev eth0
ip link set eth0 up

touch "$home/ready"
exec sleep infinity
