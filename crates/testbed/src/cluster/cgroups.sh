# Removes the control groups of a dead node's containers, which no namespace takes with it.
# Runs in the scratch directory, where containerd has a directory named after each container.
for container in containerd/io.containerd.grpc.v1.cri/*/*; do
    id=$(basename "$container")
    for cgroup in /sys/fs/cgroup/k8s.io/"$id" /sys/fs/cgroup/*/k8s.io/"$id"; do
        # It is busy until the kernel has finished killing its processes.
        tries=100
        while [ -d "$cgroup" ] && [ $tries -gt 0 ] && ! rmdir "$cgroup"; do
            tries=$((tries - 1))
            sleep 0.1
        done
    done
done

# This fails, rightly, while another cluster has containers.
rmdir /sys/fs/cgroup/k8s.io /sys/fs/cgroup/*/k8s.io
