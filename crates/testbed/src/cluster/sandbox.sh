# Process 1 of a cluster's private namespaces, started in its scratch directory.
# $1 is the node's address. Mounts and network settings made here end with this process.
set -eu

# Service addresses need a default route before iptables may rewrite them. It leads to a bridge
# that nothing is plugged into.
ip link set lo up
ip link add nowhere up type bridge
ip address add "$1/32" dev nowhere
ip route add default dev nowhere

# The node's programs have paths under the first three built in. The last holds image layers,
# which cannot lie on every file system that a temporary directory can.
layers=containerd/io.containerd.snapshotter.v1.overlayfs
mkdir -p $layers sysctl
for dir in /run /var/lib /var/log $layers; do
    mount --no-mtab --types tmpfs scratch "$dir"
done

# These are not namespaced, and the kubelet insists on its own values: let it write to decoys.
for setting in kernel/panic kernel/panic_on_oops kernel/keys/root_maxbytes kernel/keys/root_maxkeys \
    vm/overcommit_memory vm/panic_on_oom; do
    if [ -e "/proc/sys/$setting" ]; then
        decoy=sysctl/$(basename "$setting")
        cat "/proc/sys/$setting" >"$decoy"
        mount --no-mtab --bind "$decoy" "/proc/sys/$setting"
    fi
done

# Volumes propagate from the kubelet to containers; unshare has already cut the tie to the host.
mount --no-mtab --make-rshared /
touch sandbox-ready

# While it waits, the shell reaps the orphans that containers leave to process 1.
sleep infinity &
wait
