# shellcheck shell=bash
# Sourced by the tests that boot a virtual machine. It needs Debian on x86-64 with fresh package lists,
# but neither KVM nor root. It unpacks QEMU and a kernel, and makes $root, the guest's files.

cache=$PWD/target/qemu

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

root=$(mktemp -d "$cache/root.XXXXXX")
trap 'rm -rf "$root" "$root".*' EXIT
chmod 755 "$root"
mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp}
chmod 1777 "$root/tmp"
cp "$tools/bin/busybox" "$root/bin"
ln -s "$(type -P bash)" "$root/bin/bash"
echo 'root:x:0:0::/:/bin/bash' >"$root/etc/passwd"

# Each program keeps its path, and brings its libraries.
copy_programs() {
    local libraries
    mapfile -t libraries < <(ldd "$@" | grep -o '[[:space:]]/[^ ]*' | tr -d '\t ' | sort -u)
    cp --parents --dereference "$@" "${libraries[@]}" "$root"
}

# Runs the guest until it powers off or reboots, and adds its console to $root.log. It has only cgroups
# v2, and no network. The first argument is for the kernel, and the others are for QEMU.
boot() {
    LD_LIBRARY_PATH=$tools/usr/lib/x86_64-linux-gnu:$tools/lib/x86_64-linux-gnu \
        QEMU_MODULE_DIR=$tools/usr/lib/x86_64-linux-gnu/qemu \
        timeout --foreground 900 "$tools/usr/bin/qemu-system-x86_64" \
        -L "$tools/usr/share/qemu" -L "$tools/usr/share/seabios" \
        -accel tcg -smp 2 -m 2G -nodefaults -display none -serial stdio -no-reboot \
        -kernel "$tools"/boot/vmlinuz-* "${@:2}" \
        -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps cgroup_no_v1=all $1" </dev/null |
        tee -a "$root.log"
}
