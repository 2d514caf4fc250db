//! A long dependency, whose conditions are decided and stored one by one, behaves as a short one does.

use std::collections::BTreeMap;
use std::time::Duration;

use crane_ctld::testing::core::{Cluster, ConditionChange, Effects, Now, Snapshot, StoredJob};
use crane_model::api::{Change, ChangeRequest};
use crane_model::config::Config;
use crane_model::job::{
    Condition, ConditionState, EndReason, Exit, Job, JobId, JobSpec, TimeLimit, User,
};
use crane_protos::Message;
use proptest::prelude::*;

use crate::workloads::*;

const TARGETS: u64 = 6;
const SHORT: JobId = JobId(TARGETS + 1);
const LONG: JobId = JobId(TARGETS + 2);

/// What a store would hold of [`LONG`].
#[derive(Default)]
struct Stored {
    record: Vec<u8>,
    conditions: BTreeMap<u32, Condition>,
}

impl Stored {
    fn add(&mut self, effects: &Effects) {
        if let Some(job) = effects.jobs.iter().find(|job| job.id == LONG) {
            self.record = job.to_bytes();
        }
        for change in &effects.conditions {
            match change {
                ConditionChange::Set { index, condition, .. } => {
                    self.conditions.insert(*index, condition.clone());
                }
                ConditionChange::Forget(_) => self.conditions.clear(),
            }
        }
    }

    fn restore(&self, now: Now) -> Job {
        let config = Config::parse("Nodes: {name: n1, cpu: 1, memory: 1G}", "/c.yaml".as_ref());
        let conditions = self.conditions.iter().map(|(index, it)| (LONG, *index, it.clone()));
        let snapshot = Snapshot { conditions: conditions.collect(), ..Snapshot::default() };
        let jobs = [StoredJob::decode(self.record.clone().into())].into_iter();
        record(&Cluster::restore(config.unwrap(), 0, snapshot, jobs, now).unwrap(), LONG)
    }
}

fn record(cluster: &Cluster, id: JobId) -> Job {
    Job::clone(&cluster.unfinished().find(|job| job.id == id).unwrap())
}

fn states(job: &Job) -> Vec<ConditionState> {
    job.spec.dependency.conditions.iter().map(|condition| condition.state).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, ..seeded() })]

    #[test]
    fn also_through_restarts_and_undone_batches(
        kinds in prop::collection::vec(prop::sample::select(vec!["after:J", "after:J+1", "afterok:J", "afternotok:J", "afterany:J"]), TARGETS as usize),
        joint in prop::sample::select(vec![",", "?"]),
        exits in prop::collection::vec(prop::bool::weighted(0.3), TARGETS as usize),
    ) {
        let (mut sim, mut stored) = (cluster_with(""), Stored::default());
        let whole_cluster = spec(NODES, CPUS, TimeLimit::Unlimited);
        (0..TARGETS).for_each(|_| drop(sim.submit(1, whole_cluster.clone(), Duration::MAX)));
        let short = Vec::from_iter(kinds.iter().zip(1..).map(|(kind, id)| kind.replace('J', &id.to_string())));
        for repeats in [1, 20] {
            let dependency = vec![short.join(joint); repeats].join(joint).parse().unwrap();
            sim.submit(1, JobSpec { dependency, hold: true, ..JobSpec::default() }, Duration::MAX).unwrap();
        }
        for fails in exits.into_iter().map(Some).chain([None; 2]) {
            sim.settle_with(|effects| stored.add(effects));
            let (short, long) = (record(&sim.cluster, SHORT), record(&sim.cluster, LONG));
            prop_assert_eq!(long.spec.dependency.state(), short.spec.dependency.state());
            if short.spec.dependency.state() == ConditionState::Open {
                prop_assert_eq!(states(&long), states(&short).repeat(20));
            }
            prop_assert_eq!(&stored.restore(sim.now()), &long);

            let (admin, change) = (User { uid: 0, gid: 0 }.into(), Change::Cancel { graceful: false });
            for job in [JobId(TARGETS), LONG].into_iter().take(1 + usize::from(fails == Some(true))) {
                sim.cluster.change(admin, &ChangeRequest { job, change, force: false, key: None }, sim.now()).ok();
            }
            let (_, undo) = sim.cluster.finish_batch(sim.now());
            sim.cluster.undo(undo);
            prop_assert_eq!(record(&sim.cluster, LONG), long);
            sim.settle_with(|effects| stored.add(effects));

            sim.clock += seconds(40);
            if let Some((job, fails)) = running(&sim).pop().zip(fails) {
                sim.finish(job.step_key(job.primary_step()), EndReason::Exited, Exit::code(fails.into()));
            }
        }
        prop_assert_ne!(record(&sim.cluster, LONG).spec.dependency.state(), ConditionState::Open);
    }
}
