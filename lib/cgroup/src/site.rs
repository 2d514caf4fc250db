//! Where one node's groups go, and which controls work there.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use crane_model::node::{Enforcement, EnforcementGap, NodeName};
use crane_model::resources::{CgroupLimits, IndexSet, Memory};
use crane_model::step::StepKey;
use crane_model::text::Invalid;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::devices::Device;
use crate::group::{Limits, StepCgroup, subtree};
use crate::parents::Parents;
use crate::{Control, write};

/// Less would hardly let a shell start. It is Slurm's floor too.
const LEAST_MEMORY: Memory = Memory(30);

/// What craned is told on its command line.
#[derive(Clone, Debug, Default)]
pub struct CgroupOptions {
    pub home: CgroupParent,
    /// Other nodes have the same CPUs, so pinning would crowd their jobs onto the first few.
    pub shares_host: bool,
}

/// The group beneath which jobs' groups are made.
#[derive(Clone, Debug, Default)]
pub enum CgroupParent {
    #[default]
    Own,
    /// A path from the hierarchy's root.
    Delegated(PathBuf),
    Nowhere,
}

impl FromStr for CgroupParent {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let path = Path::new(text);
        if ["none", "off"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            Ok(Self::Nowhere)
        } else if path.is_absolute() && path.components().all(|part| part != Component::ParentDir) {
            Ok(Self::Delegated(path.into()))
        } else {
            Err(Invalid("give a path as /proc/self/cgroup shows one, or none".to_owned()))
        }
    }
}

/// The default has no control, and so makes no groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeCgroups {
    is_v2: bool,
    /// Sets this node's groups apart from those of other nodes and clusters on the host.
    #[serde(default)]
    family: String,
    /// The family's, and an ending that sets them apart from those of the node's earlier craneds.
    name: String,
    /// For each control that works, the folder that jobs' groups are made in.
    parents: BTreeMap<Control, PathBuf>,
    /// The CPUs that craned may use, which a job's CPU indexes count along.
    cpus: Vec<u32>,
    shelter: Vec<PathBuf>,
}

impl NodeCgroups {
    /// Tries every control on a group with nothing in it, and keeps those that work.
    pub fn probe(node: &NodeName, spool: &Path, choices: &CgroupOptions) -> (Self, Enforcement) {
        let mut hasher = DefaultHasher::new();
        // Clusters in two mount namespaces can have one path, and would take each other's new groups
        // for strays. The base folder, unlike the spool, is the same one after a loss of the spool.
        let base = spool.ancestors().nth(2).and_then(|base| fs::metadata(base).ok());
        (spool, base.map(|base| (base.dev(), base.ino()))).hash(&mut hasher);
        let family = format!("crane-{node}-{:08x}", hasher.finish() as u32);
        let mut site = Self { family, ..Self::default() };
        let parents = site.settle(&choices.home).map_err(|error| format!("{error:#}"));
        let mut gaps = Vec::new();
        for control in Control::ALL {
            let outcome = parents.as_ref().map_err(String::clone).and_then(|parents| {
                site.adopt(control, parents, choices).map_err(|error| format!("{error:#}"))
            });
            gaps.extend(
                outcome.err().map(|why| EnforcementGap { what: control.name().to_owned(), why }),
            );
        }
        let enforcement = Enforcement {
            cgroup_version: (!site.parents.is_empty()).then_some(1 + u32::from(site.is_v2)),
            host_cpus: site.has(Control::Cpus).then_some(site.cpus.len() as u32),
            gaps,
        };
        (site, enforcement)
    }

    fn settle(&mut self, home: &CgroupParent) -> anyhow::Result<Parents> {
        let parents = match home {
            CgroupParent::Own => Parents::find(None),
            CgroupParent::Delegated(path) => Parents::find(Some(path)),
            CgroupParent::Nowhere => Err(anyhow!("craned was started with --cgroup=none")),
        }?;
        let allowed = sched_getaffinity(Pid::this())?;
        let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
        self.cpus = cpus.map(|cpu| cpu as u32).collect();
        let ending = getrandom::u32().map_err(|why| anyhow!(why))? as u16;
        self.name = format!("{}{ending:04x}", self.family);
        self.is_v2 = parents.is_v2;
        self.shelter = parents.shelter()?;
        Ok(parents)
    }

    fn adopt(
        &mut self,
        control: Control,
        from: &Parents,
        choices: &CgroupOptions,
    ) -> anyhow::Result<()> {
        ensure!(control != Control::Cpus || !choices.shares_host, "several nodes share this host");
        let parent = from.prepare(control)?;
        let tried = [control, if control == Control::Swap { Control::Memory } else { control }];
        let trial = Self { parents: tried.map(|one| (one, parent.clone())).into(), ..self.clone() };
        let limits = Limits {
            job_memory: Some(LEAST_MEMORY),
            step_memory: None,
            cpus: self.cpus.clone(),
            denied: vec![Device::of(Path::new("/dev/null"))?],
        };
        let mut group = trial.group_named("trial", "step");
        let outcome = group.create(&limits);
        group.remove();
        if outcome.as_ref().is_err_and(is_forbidden) {
            return Err(anyhow!("craned is not root, and may not do that in its cgroup"));
        }
        outcome?;
        self.parents.insert(control, parent);
        Ok(())
    }

    /// A step with no record runs without cgroups.
    pub fn load(record: &Path) -> Self {
        serde_json::from_slice(&fs::read(record).unwrap_or_default()).unwrap_or_default()
    }

    pub fn save(&self, record: &Path) -> io::Result<()> {
        fs::write(record, serde_json::to_vec(self)?)
    }

    /// Whether groups can still be made here. The parents go with whoever started that craned.
    pub fn parents_exist(&self) -> bool {
        self.parents.values().all(|parent| parent.is_dir())
    }

    /// Removes the node's empty groups that belong to no job in `held`, as after a loss of the spool.
    pub fn remove_strays(&self, held: &[StepKey]) {
        let is_stray = |name: &str| {
            name.starts_with(&self.family)
                && !held.iter().any(|step| name.ends_with(&job_name(*step)))
        };
        let entries = self.parents.values().flat_map(fs::read_dir).flatten().flatten();
        for job in entries.filter(|entry| entry.file_name().to_str().is_some_and(is_stray)) {
            subtree(&job.path()).iter().for_each(|group| _ = fs::remove_dir(group));
        }
    }

    /// Moves this process, which must have one thread, to where a stop of craned's unit spares it.
    pub fn move_to_jobs_cgroup(&self) -> anyhow::Result<()> {
        self.shelter.iter().try_for_each(|door| write(door, "0"))
    }

    /// The step's group, whether or not it exists.
    pub fn group(&self, step: StepKey) -> StepCgroup {
        self.group_named(&job_name(step), &format!("step_{}", step.step))
    }

    /// Makes the step's group, and the job's if this step is its first here. `complain` is told of
    /// each device file that cannot be denied, which is no reason to fail the step.
    pub fn create_step_cgroup(
        &self,
        step: StepKey,
        fence: &CgroupLimits,
        mut complain: impl FnMut(&Path, anyhow::Error),
    ) -> anyhow::Result<StepCgroup> {
        let files = fence.denied_devices.iter().filter(|_| self.has(Control::Devices));
        let denied =
            files.filter_map(|file| Device::of(file).map_err(|why| complain(file, why)).ok());
        let limits = Limits {
            job_memory: fence.job_memory.map(|memory| memory.max(LEAST_MEMORY)),
            step_memory: fence.step_memory.map(|memory| memory.max(LEAST_MEMORY)),
            cpus: self.host_cpus(&fence.step_cpus, fence.node_cpus).unwrap_or_default(),
            denied: denied.collect(),
        };
        let mut group = self.group(step);
        let outcome = group.create(&limits).context("cannot set up the step's cgroup");
        outcome.inspect_err(|_| _ = group.remove())?;
        Ok(group)
    }

    fn host_cpus(&self, indexes: &IndexSet, node_cpus: u32) -> Option<Vec<u32>> {
        Enforcement::can_pin(self.cpus.len() as u32, node_cpus).then_some(())?;
        indexes.iter().map(|index| self.cpus.get(index as usize).copied()).collect()
    }

    fn group_named(&self, job: &str, step: &str) -> StepCgroup {
        let path = format!("{}-{job}/{step}", self.name);
        let folders = self.parents.iter().map(|(control, parent)| (*control, parent.join(&path)));
        StepCgroup::new(self.is_v2, folders.collect())
    }

    fn has(&self, control: Control) -> bool {
        self.parents.contains_key(&control)
    }
}

fn job_name(step: StepKey) -> String {
    format!("job_{}.{}", step.job, step.run)
}

/// The usual reason, which would otherwise be given once for each hierarchy.
fn is_forbidden(error: &anyhow::Error) -> bool {
    let denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    !nix::unistd::geteuid().is_root() && error.downcast_ref().is_some_and(denied)
}
