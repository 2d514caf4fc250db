#!/bin/bash
# Tests the units, `crane init`, `crane join` and shutdowns under this host's systemd, in a virtual
# machine that reboots twice. The steps are in qemu/systemd_guest.sh. It needs e2fsprogs.
set -euo pipefail
cd "$(dirname "$0")/.."
source tests/qemu/machine.sh

built=$(cargo test --workspace --no-run --message-format=json-render-diagnostics)
crane=$(grep -o '"executable":"[^"]*/debug/crane"' <<<"$built" | cut -d '"' -f 4)

mapfile -t programs < <(type -P bash dd sleep sync systemctl journalctl)
copy_programs "${programs[@]}" /lib/systemd/systemd{,-journald,-shutdown} "$crane"
# From version 255, systemd starts services through this.
[[ ! -e /lib/systemd/systemd-executor ]] || copy_programs /lib/systemd/systemd-executor
cp --parents /lib/systemd/system/{*.target,systemd-journald.{service,socket},systemd-{reboot,poweroff}.service} "$root"
for applet in $("$tools/bin/busybox" --list); do
    [[ -e $root/usr/bin/$applet || -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
done

mkdir -p "$root"/{run,var/log/journal,work,usr/local/bin,etc/systemd/system/multi-user.target.wants}
chmod 1777 "$root/work"
strip -o "$root/usr/local/bin/crane" "$crane"
rm "$root$crane"
cp etc/systemd/*.service "$root/etc/systemd/system"
cp etc/examples/survive.sh tests/qemu/systemd_guest.sh "$root/work"
echo 'ada:x:1000:1000::/work:/bin/bash' >>"$root/etc/passwd"
printf 'root:x:0:\nada:x:1000:\n' >"$root/etc/group"
echo n1 >"$root/etc/hostname"
echo '127.0.0.1 localhost n1' >"$root/etc/hosts"
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
echo 'ID=debian' >"$root/etc/os-release"

cat >"$root/etc/systemd/system/check.service" <<END
[Unit]
Wants=systemd-journald.service
After=cranectld.service craned.service

[Service]
Environment=PATH=/usr/local/bin:/usr/bin:/bin
WorkingDirectory=/work
ExecStart=/bin/bash systemd_guest.sh
StandardOutput=tty
END
ln -s ../check.service "$root/etc/systemd/system/multi-user.target.wants"
PATH=$PATH:/usr/sbin mkfs.ext4 -q -d "$root" -E root_owner=0:0 "$root.disk" 1G

for stage in 1 2 3; do
    boot 'root=/dev/nvme0n1 rw rootwait init=/lib/systemd/systemd systemd.unit=multi-user.target systemd.show_status=error' \
        -drive "file=$root.disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1
    grep -q "^boot $stage has passed" "$root.log"
done
