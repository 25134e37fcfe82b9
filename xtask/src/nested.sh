# The nested VM's first process. `nested.rs` sets $files, $workdir and the command in "$@".

PATH=/usr/sbin:/usr/bin:/sbin:/bin
trap 'echo o >/proc/sysrq-trigger; sleep 60' EXIT
set -e

mount -n -t proc proc /proc
mount -n -t sysfs sysfs /sys
mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
mount -n -t devtmpfs devtmpfs /dev
mount -n -t tmpfs tmpfs /run
mkdir /dev/pts /dev/shm /run/scratch
mount -n -t devpts devpts /dev/pts
mount -n -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd

echo "$files/modprobe" >/proc/sys/kernel/modprobe
"$files/modprobe" --all kvm-amd loop tun veth virtio_blk overlay
mount -n -o noinit_itable /dev/vda /run/scratch
chmod 1777 /run/scratch
ip link set lo up

cd "$workdir"
status=0
env "$@" </dev/null >"$(echo /dev/vport*p1)" 2>"$(echo /dev/vport*p2)" || status=$?
echo "$status" >"$files/status"
sync "$files/status"
