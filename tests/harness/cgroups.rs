//! A process's cgroups, on v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

const MOUNTS: &str = "/sys/fs/cgroup";

pub fn is_v2() -> bool {
    Path::new(MOUNTS).join("cgroup.controllers").exists()
}

/// Each hierarchy's directory, with the process's group there as a path from its root.
pub fn memberships(pid: Pid) -> Vec<(PathBuf, String)> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let membership = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let mount = match controllers {
            "" if !is_v2() => "unified",
            names => names.trim_start_matches("name="),
        };
        Some((Path::new(MOUNTS).join(mount), path.to_owned()))
    };
    lines.lines().filter_map(membership).collect()
}

/// The directories of the process's groups that this process is not in.
pub fn groups(pid: Pid) -> Vec<PathBuf> {
    let own = memberships(Pid::this());
    let others = memberships(pid).into_iter().filter(|membership| !own.contains(membership));
    others.map(|(mount, path)| mount.join(path.trim_start_matches('/'))).collect()
}

pub fn is_frozen(pid: Pid) -> bool {
    let has = |file: PathBuf, line| fs::read_to_string(file).is_ok_and(|text| text.contains(line));
    groups(pid).iter().any(|group| {
        has(group.join("freezer.state"), "FROZEN") || has(group.join("cgroup.events"), "frozen 1")
    })
}
