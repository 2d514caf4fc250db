//! Notices when the job's memory on this node passes the threshold of `--mem-signal`.
//!
//! Each of the job's supervisors on the node measures all of the job. The first to see the threshold
//! passed leaves a mark for the others, since its own tasks may free the memory at once. Measuring can
//! wait for a task's locks, so it has a thread of its own.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crane_model::step::StepKey;
use crane_process::{Process, create_new_file, monotonic, read_regular_file};
use crane_protos::StepDir;

use crate::context::StepContext;
use crate::control::wakeups::wake_main_loop;

/// The pause is the time in which this growth would reach the threshold, within these bounds.
const FASTEST_GROWTH_PER_SECOND: f64 = 4e9;
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// Without a cgroup a measurement is slow, and the pause after it is this many times as long.
const PAUSE_PER_COST: u32 = 20;

pub(crate) struct MemoryWatch {
    has_passed: Arc<AtomicBool>,
}

impl MemoryWatch {
    /// Call it once the tasks have been forked. `None` if there is nothing to watch for.
    pub(crate) fn start(context: &StepContext) -> io::Result<Option<Self>> {
        let percent = context.step.signals.iter().find_map(|spec| spec.memory_percent);
        let is_sent = context.step.terms.memory_passed_at.is_some();
        let Some((percent, limit)) =
            percent.zip(context.step.fence.job_memory).filter(|_| !is_sent)
        else {
            return Ok(None);
        };
        let threshold = limit.0.saturating_mul(1 << 20) / 100 * u64::from(percent);
        let job = JobInSpool { spool: context.options.spool.clone(), step: context.key };
        let (meter, mark) = (context.cgroup.job_memory_meter(), context.dir.memory_mark());
        let has_passed = Arc::new(AtomicBool::new(false));
        let result = has_passed.clone();
        thread::Builder::new().spawn(move || {
            while !mark.exists() {
                let began = monotonic();
                let used = meter.as_ref().map_or_else(|| job.measure(threshold), |read| read());
                if used >= threshold {
                    job.steps().for_each(|step| drop(create_new_file(&step.memory_mark(), 0o644)));
                    break;
                }
                let time_left =
                    Duration::from_secs_f64((threshold - used) as f64 / FASTEST_GROWTH_PER_SECOND);
                let pause = time_left.max((monotonic() - began) * PAUSE_PER_COST);
                thread::sleep(pause.clamp(MIN_PAUSE, MAX_PAUSE));
            }
            result.store(true, Ordering::SeqCst);
            wake_main_loop();
        })?;
        Ok(Some(Self { has_passed }))
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.has_passed.load(Ordering::SeqCst)
    }
}

struct JobInSpool {
    spool: PathBuf,
    step: StepKey,
}

impl JobInSpool {
    /// The directories of this run's steps.
    fn steps(&self) -> impl Iterator<Item = StepDir> {
        let entries = fs::read_dir(&self.spool).into_iter().flatten().flatten();
        let steps = entries.filter_map(|entry| StepDir::step_of(entry.file_name().to_str()?));
        let own = steps.filter(|step| (step.job, step.run) == (self.step.job, self.step.run));
        own.map(|step| StepDir::new(&self.spool, step))
    }

    /// Adds up the processes of every step. Forked workers share pages, so a quick sum that reaches
    /// `threshold` is checked with one that counts each page once.
    fn measure(&self, threshold: u64) -> u64 {
        let supervisor = |step: StepDir| {
            let listed = String::from_utf8(read_regular_file(&step.tasks()).ok()?).ok()?;
            listed.lines().next()?.parse::<Process>().ok().filter(|process| process.is_alive())
        };
        let supervisors = self.steps().filter_map(supervisor);
        let processes = Vec::from_iter(supervisors.flat_map(|it| Process::descendants(it.pid)));
        match processes.iter().map(|process| process.resident_memory()).sum() {
            upper_bound if upper_bound < threshold => upper_bound,
            _ => processes.iter().map(|process| process.proportional_memory()).sum(),
        }
    }
}
