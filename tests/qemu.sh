#!/bin/bash
# Runs the tests of cgroups in a virtual machine that has only cgroups v2. It needs Debian on x86-64
# with fresh package lists, but neither KVM nor root. Arguments choose tests, as for `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=$PWD/target/qemu
(($#)) || set -- confining_jobs

# Unpacked rather than installed, since QEMU conflicts with packages that the host may need.
if ! [[ -e $cache/ready ]]; then
    rm -rf "$cache"
    mkdir -p "$cache/debs"
    kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2 }')
    mapfile -t missing < <(
        apt-get install --simulate --no-install-recommends qemu-system-x86 | awk '$1 == "Inst" { print $2 }'
    )
    (cd "$cache/debs" && apt-get download -qq -o APT::Sandbox::User=root \
        "$kernel" busybox-static qemu-system-{x86,common,data} seabios "${missing[@]}")
    for package in "$cache"/debs/*.deb; do
        dpkg --extract "$package" "$cache/tools"
    done
    rm -r "$cache/debs" "$cache/tools/lib/modules"
    touch "$cache/ready"
fi
tools=$cache/tools

built=$(cargo test --workspace --no-run --message-format=json-render-diagnostics)
tests=$(grep -o '"executable":"[^"]*/e2e-[^"]*' <<<"$built" | cut -d '"' -f 4)
target=${tests%/debug/deps/*}
# Any test builds the harness's programs, which the guest has no compiler for.
"$tests" --quiet confining_jobs::cacct_shows >/dev/null

root=$(mktemp -d "$cache/root.XXXXXX")
trap 'rm -rf "$root" "$root".*' EXIT
chmod 755 "$root"
mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp}
chmod 1777 "$root/tmp"

# Each file keeps its path, because the tests know where they were built.
copy_to_guest() {
    cp --parents --dereference "$@" "$root"
}
mapfile -t programs < <(type -P bash dd install mknod setpriv setsid sleep)
copy_to_guest "${programs[@]}" "$tests" "$target/debug/crane" "$target"/tmp/programs/{await,recorder}
mapfile -t libraries < <(ldd "${programs[@]}" "$tests" "$target/debug/crane" | grep -o '[[:space:]]/[^ ]*' | tr -d '\t ' | sort -u)
copy_to_guest "${libraries[@]}"
strip "$root$tests" "$root$target/debug/crane"
cp "$tools/bin/busybox" "$root/bin"
ln -sf "$(type -P bash)" "$root/bin/bash"
echo 'root:x:0:0::/:/bin/bash' >"$root/etc/passwd"

cat >"$root/init" <<END
#!/bin/bash
/bin/busybox --install -s /bin 2>/dev/null
export PATH=/usr/bin:/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ip link set lo up
$(printf '%q ' "$tests" --include-ignored --test-threads=2 --color=never "$@")
echo "the tests exited with \$?"
poweroff -f
END
chmod +x "$root/init"
(cd "$root" && find . | "$tools/bin/busybox" cpio -o -H newc -R 0:0 2>/dev/null) >"$root.cpio"

LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/lib/x86_64-linux-gnu \
    QEMU_MODULE_DIR=$tools/usr/lib/x86_64-linux-gnu/qemu \
    timeout --foreground 900 "$tools/usr/bin/qemu-system-x86_64" \
    -L "$tools/usr/share/qemu" -L "$tools/usr/share/seabios" \
    -accel tcg -smp 2 -m 2G -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$tools"/boot/vmlinuz-* -initrd "$root.cpio" \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps cgroup_no_v1=all' </dev/null |
    tee "$root.log"
grep -q '^the tests exited with 0' "$root.log" && ! grep -q '^running 0 tests' "$root.log"
