//! Finds the cgroups under which jobs' cgroups go, and enables controllers in them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cgroups_rs::fs::cgroup::{UNIFIED_MOUNTPOINT, get_cgroups_relative_paths};
use cgroups_rs::fs::hierarchies::{V1, is_cgroup2_unified_mode};
use cgroups_rs::fs::{Hierarchy, Subsystem};
use crane_model::text::Printable;

use crate::control::{Control, write};

/// On v2, a cgroup that enables controllers for its children cannot contain processes. Its
/// processes move to a child of this name.
const LEAF: &str = "supervisors";

pub(crate) struct Parents {
    pub is_v2: bool,
    /// The cgroup that was delegated to craned, as a path from each hierarchy's root.
    delegated: Option<PathBuf>,
    /// This process's cgroup for each controller. On v2 the only key is the empty string.
    own: HashMap<String, String>,
    v1: Vec<Subsystem>,
}

impl Parents {
    pub(crate) fn find(delegated: Option<&Path>) -> anyhow::Result<Self> {
        let parents = Self {
            is_v2: is_cgroup2_unified_mode(),
            delegated: delegated.map(|path| relative(path, "/").into()),
            own: get_cgroups_relative_paths()?,
            v1: V1::new().subsystems(),
        };
        if let Some(path) = delegated {
            let exists = !parents.delegated_dirs().is_empty();
            ensure!(exists, "there is no cgroup {}", Printable(path));
        }
        Ok(parents)
    }

    /// Returns the directory in which cgroups with `control` can be created.
    pub(crate) fn prepare(&self, control: Control) -> anyhow::Result<PathBuf> {
        if self.is_v2 { self.prepare_v2(control) } else { self.prepare_v1(control.controller()) }
    }

    /// The files that a supervisor writes to, to move from craned's cgroup into the delegated one.
    pub(crate) fn join_files(&self) -> anyhow::Result<Vec<PathBuf>> {
        let join_file = |dir: PathBuf| {
            let dir = if self.is_v2 { leaf(&dir)? } else { dir };
            // Moving one thread is much quicker than moving a process, but only v1 allows it.
            let tasks = Some(dir.join("tasks")).filter(|tasks| tasks.exists());
            Ok(tasks.unwrap_or_else(|| dir.join("cgroup.procs")))
        };
        self.delegated_dirs().into_iter().map(join_file).collect()
    }

    /// On v1 these include the hierarchies with no controller, which systemd uses to track its
    /// units.
    fn delegated_dirs(&self) -> Vec<PathBuf> {
        let Some(path) = &self.delegated else { return Vec::new() };
        let mounts: Vec<PathBuf> = if self.is_v2 {
            vec![UNIFIED_MOUNTPOINT.into()]
        } else {
            let entries = fs::read_dir(UNIFIED_MOUNTPOINT).into_iter().flatten().flatten();
            entries.map(|entry| entry.path()).filter(|mount| !mount.is_symlink()).collect()
        };
        mounts.iter().map(|mount| mount.join(path)).filter(|dir| dir.is_dir()).collect()
    }

    fn own(&self, controller: &str) -> anyhow::Result<&Path> {
        self.own.get(controller).map(Path::new).context("craned is in no cgroup")
    }

    fn prepare_v1(&self, name: &str) -> anyhow::Result<PathBuf> {
        let root = self.v1.iter().find(|root| root.controller_name() == name);
        let root = root.with_context(|| format!("the {name} controller is not mounted"))?;
        let path = match &self.delegated {
            Some(path) => path,
            // A container may have only its own part of the hierarchy mounted.
            None => relative(self.own(name)?, root.to_controller().base()),
        };
        let parent = root.to_controller().path().join(path);
        // systemd gives a unit no group in the hierarchies that it does not use.
        make_all(&parent)?;
        Ok(parent)
    }

    fn prepare_v2(&self, control: Control) -> anyhow::Result<PathBuf> {
        let path = match &self.delegated {
            Some(path) => path,
            None => relative(self.own("")?, "/"),
        };
        let (parent, name) = (Path::new(UNIFIED_MOUNTPOINT).join(path), control.controller());
        let lists_it = |file: &str| {
            let names = fs::read_to_string(parent.join(file)).unwrap_or_default();
            names.split_whitespace().any(|listed| listed == name)
        };
        if control.needs_enabling_on_v2() && !lists_it("cgroup.subtree_control") {
            let shown = Printable(&parent);
            ensure!(lists_it("cgroup.controllers"), "{shown} was not given the {name} controller");
            // Only the root cgroup lacks this file, and only the root may keep its processes.
            if parent.join("cgroup.type").exists() {
                self.move_processes_to_leaf(&parent)?;
            }
            write(&parent.join("cgroup.subtree_control"), &format!("+{name}"))?;
        }
        Ok(parent)
    }

    /// Other programs' processes are moved only if the cgroup was delegated to craned.
    fn move_processes_to_leaf(&self, parent: &Path) -> anyhow::Result<()> {
        let pids = fs::read_to_string(parent.join("cgroup.procs"))?;
        let this = std::process::id().to_string();
        ensure!(
            self.delegated.is_some() || pids.lines().all(|pid| pid == this),
            "other processes share {}; give craned a group of its own with --cgroup",
            Printable(parent)
        );
        pids.lines().try_for_each(|pid| write(&leaf(parent)?.join("cgroup.procs"), pid))
    }
}

fn leaf(parent: &Path) -> anyhow::Result<PathBuf> {
    let leaf = parent.join(LEAF);
    make_all(&leaf).map(|()| leaf)
}

fn make_all(dir: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", Printable(dir)))
}

fn relative(path: &Path, root: impl AsRef<Path>) -> &Path {
    path.strip_prefix(root).or(path.strip_prefix("/")).unwrap_or(path)
}
