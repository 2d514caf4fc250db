//! What the controller's settings have craned do: heartbeats, checks, prologs and epilogs.

mod devices;
mod runner;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{Enforcement, FromNode, Hook, HookKey, HookKind, HookOrder, NodeSettings};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::runner::Runner;
use crate::spool;
use crate::steps::supervisors::Supervisors;

/// How soon a spool that has failed is tried again.
const SPOOL_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Hooks {
    runner: Arc<Runner>,
    settings: NodeSettings,
    enforcement: Enforcement,
    /// The heartbeat and the checks. Dropping it stops them.
    routines: JoinSet<()>,
    /// The store whose jobs `jobs` are.
    store: u64,
    /// Each hook's report, once it has one, until the controller has stored it. So a hook runs again
    /// only if craned itself restarts.
    jobs: BTreeMap<HookKey, watch::Receiver<Option<FromNode>>>,
}

impl Hooks {
    pub(crate) fn new(node: Arc<Supervisors>, enforcement: Enforcement) -> Self {
        Self {
            runner: Arc::new(Runner::new(node)),
            settings: NodeSettings::default(),
            enforcement,
            routines: JoinSet::new(),
            store: 0,
            jobs: BTreeMap::new(),
        }
    }

    pub(crate) fn configure(&mut self, settings: NodeSettings) {
        self.routines = JoinSet::new();
        if let Some(beat) = settings.heartbeat() {
            self.routines.spawn(keep_beating(self.runner.clone(), beat));
        }
        let (check, interval) = (settings.health_check.clone(), settings.health_check_interval);
        self.routines.spawn(keep_checking(self.runner.clone(), check, interval));
        let (surveyed, files) = (self.enforcement.clone(), settings.device_files.clone());
        self.routines.spawn(devices::keep_looking(self.runner.clone(), surveyed, files));
        self.settings = settings;
    }

    /// Repeats the reports that may have been lost with the last connection.
    pub(crate) fn connected(&mut self, store: u64) {
        if std::mem::replace(&mut self.store, store) != store {
            self.jobs.clear();
        }
        let reports = self.jobs.values().filter_map(|report| report.borrow().clone());
        reports.for_each(|report| self.runner.say(report));
    }

    pub(crate) fn run(&mut self, HookOrder { key, job }: HookOrder) {
        if self.jobs.contains_key(&key) {
            return;
        }
        let hook = match key.kind {
            HookKind::Prolog => self.settings.prolog.clone(),
            HookKind::Epilog => self.settings.epilog.clone(),
        };
        // A run that was written off may still be in its prolog when its epilog is asked for.
        let prolog = self.jobs.get(&HookKey { kind: HookKind::Prolog, ..key }).cloned();
        let (kept, report) = watch::channel(None);
        self.jobs.insert(key, report);
        let runner = self.runner.clone();
        tokio::spawn(async move {
            if let Some(mut prolog) = prolog {
                prolog.wait_for(Option::is_some).await.ok();
            }
            let failure = runner.run(hook.as_ref(), key.kind.name(), Some(job)).await.err();
            let report = FromNode::HookEnded { key, failure };
            if kept.send(Some(report.clone())).is_ok() {
                runner.say(report);
            }
        });
    }

    pub(crate) fn forget(&mut self, key: HookKey) {
        self.jobs.remove(&key);
    }
}

async fn keep_beating(runner: Arc<Runner>, beat: Duration) {
    loop {
        runner.say(FromNode::Heartbeat);
        sleep(beat).await;
    }
}

/// The spool is checked before the site's program.
/// Every failure is reported, since an admin may have resumed the node. A pass is news only once.
async fn keep_checking(runner: Arc<Runner>, check: Option<Hook>, interval: Duration) {
    let mut had_passed = false;
    loop {
        let (failure, pause) = match runner.node.spool.probe() {
            Ok(()) => (runner.run(check.as_ref(), "health_check", None).await.err(), interval),
            Err(error) => (Some(spool::complaint(error)), interval.min(SPOOL_RETRY)),
        };
        let passed = failure.is_none();
        if !(passed && had_passed) {
            runner.say(FromNode::HealthChecked { failure });
        }
        let is_prompted = timeout(pause, runner.node.spool_failed.notified()).await.is_ok();
        had_passed = passed && !is_prompted;
    }
}
