//! What a step or a job has used.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceUsage {
    pub user_cpu: Duration,
    pub system_cpu: Duration,
    /// The highest memory use of any one step on any one node, in bytes.
    pub peak_memory: u64,
    /// How many processes the kernel killed for lack of memory.
    pub oom_kills: u64,
}

impl ResourceUsage {
    /// `None` if no part was measured. Peaks are not added, because they may have been at different
    /// times.
    pub fn total(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        parts.into_iter().flatten().reduce(|a, b| Self {
            user_cpu: a.user_cpu.saturating_add(b.user_cpu),
            system_cpu: a.system_cpu.saturating_add(b.system_cpu),
            peak_memory: a.peak_memory.max(b.peak_memory),
            oom_kills: a.oom_kills.saturating_add(b.oom_kills),
        })
    }

    pub fn cpu(&self) -> Duration {
        self.user_cpu.saturating_add(self.system_cpu)
    }
}
