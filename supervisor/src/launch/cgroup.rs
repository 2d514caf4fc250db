//! The step's cgroup, as its supervisor uses it. The supervisor itself stays outside, so it is
//! never frozen with the step, nor killed for the step's memory.

use std::time::Duration;

use crane_cgroup::{Group, Site};
use crane_model::{Consumption, Printable};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::launch::exec::Assignment;
use crate::log::remark;

/// Makes the step's group on the site that craned has recorded for it.
pub(crate) fn fence_in(assignment: &Assignment) -> anyhow::Result<Group> {
    let (key, site) = (assignment.key, Site::load(&assignment.dir.cgroup()));
    site.take_shelter()?;
    site.fence_in(key, &assignment.step.fence, |file, why| {
        remark(key, format_args!("{} is not denied: {why}", Printable(file)));
    })
}

/// Call it when every child has been reaped, since only those count where there is no cgroup.
pub(crate) fn measure(group: &Group) -> Consumption {
    let length = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
    let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).ok().map(|usage| Consumption {
        user_cpu: length(usage.user_time()),
        system_cpu: length(usage.system_time()),
        peak_memory: usage.max_rss() as u64 * 1024,
        oom_kills: 0,
    });
    group.consumption(reaped).unwrap_or_default()
}
