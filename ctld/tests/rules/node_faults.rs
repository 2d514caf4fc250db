//! A node's fault is never the job's failure. Here the nodes report only what each test says.

use std::time::Duration;

use crane_ctld::testing::core::SimCluster;
use crane_model::api::{Change, ChangeRequest, NodeChange, NodeUpdate};
use crane_model::config::Config;
use crane_model::job::{
    EndReason, ExitInfo, Hold, Job, JobId, JobSpec, JobState, LaunchFault, Phase, User,
};
use crane_model::node::{Hardware, NodeName};
use crane_model::resources::{Memory, Resources};
use crane_model::step::StepProgress;
use crane_model::wire::StepReport;

const ROOT: User = User { uid: 0, gid: 0 };

struct Cluster(SimCluster);

fn node(name: &str) -> NodeName {
    name.parse().unwrap()
}

impl Cluster {
    /// Each node has one CPU. `KillWait` and `UnkillableStepTimeout` add up to 90 s.
    fn new(nodes: u32, config: &str) -> Self {
        let config = format!("Nodes: {{name: 'n[1-{nodes}]', cpu: 1, memory: 8G}}\n{config}");
        Self(SimCluster::new(Config::parse(&config, "/config.yaml".as_ref()).unwrap()))
    }

    fn finish_batch(&mut self) {
        let (effects, _) = self.0.cluster.finish_batch(self.0.now());
        self.0.ended.extend(effects.jobs.into_iter().filter(|job| job.outcome().is_some()));
    }

    /// Runs only the batches that the core asks to be woken for.
    fn advance(&mut self, seconds: u64) {
        let end = self.0.clock + Duration::from_secs(seconds);
        while let Some(due) = self.0.next_event().filter(|due| *due <= end) {
            self.0.advance(due);
            self.finish_batch();
        }
        self.0.advance(end);
    }

    fn submit(&mut self, nodes: u32, adjust: fn(&mut JobSpec)) -> JobId {
        let mut spec = JobSpec::default();
        spec.shape.nodes = Some(nodes);
        adjust(&mut spec);
        let id = self.0.submit(1, spec, Duration::MAX).unwrap();
        self.finish_batch();
        id
    }

    /// The record of the job's latest run.
    fn job(&self, id: JobId) -> Job {
        let all = self.0.ended.iter().cloned().chain(self.0.cluster.unfinished());
        Job::clone(&all.filter(|job| job.id == id).last().unwrap())
    }

    /// Such as `RUNNING 1 n2`, where 1 is the number of the run.
    fn run(&self, id: JobId) -> String {
        let job = self.job(id);
        format!("{} {} {}", job.state(), job.restarts, job.nodes()).trim().to_owned()
    }

    fn change(&mut self, job: JobId, change: Change) {
        let request = ChangeRequest { job, change, force: false, key: None };
        self.0.cluster.change(ROOT.into(), &request, self.0.now()).unwrap();
        self.finish_batch();
    }

    /// The job's first node reports that its script has ended.
    fn finish(&mut self, id: JobId, info: ExitInfo) {
        let (job, progress) = (self.job(id), StepProgress::Finished(info));
        let step = job.step_key(job.primary_step());
        let report = StepReport { step, progress, timing: None, age: Duration::ZERO };
        self.0.cluster.step_reported(&job.nodes().0[0], report, self.0.now());
        self.finish_batch();
    }

    fn fail_launch(&mut self, id: JobId, fault: LaunchFault) {
        self.finish(id, ExitInfo::failed_launch(fault, "no luck"));
    }

    fn update(&mut self, name: &str, change: NodeChange) {
        let update = NodeUpdate { nodes: name.parse().unwrap(), change, reason: "why".into() };
        self.0.cluster.update_nodes(ROOT.into(), update, self.0.now()).unwrap();
        self.finish_batch();
    }

    /// The node connects with its jobs' steps, and says nothing of its health.
    fn reconnect(&mut self, name: &str) {
        let core = &mut self.0.cluster;
        let held = Vec::from_iter(core.unfinished().map(|job| job.step_key(job.primary_step())));
        let held = if name == "n1" { &held[..] } else { &[] };
        let now = self.0.now();
        self.0.cluster.node_connected(&node(name), "boot".into(), held, Vec::new(), now);
        self.finish_batch();
    }

    fn check(&mut self, name: &str, failure: Option<&str>) {
        self.0.cluster.health_checked(&node(name), failure.map(str::to_owned), self.0.now());
        self.finish_batch();
    }

    fn detect(&mut self, cpus: u32, memory: u64) {
        let resources = Resources { cpus, memory: Memory(memory) };
        let hardware = Box::new(Hardware { resources, ..Hardware::default() });
        self.0.cluster.hardware_found(&node("n1"), hardware, self.0.now());
        self.finish_batch();
    }

    /// Why n1 is out of service, or nothing.
    fn reason(&self) -> String {
        let outage = self.0.cluster.report(self.0.now().wall).nodes.remove(0).outage;
        outage.map(|outage| outage.reason).unwrap_or_default()
    }
}

const HELD: Phase = Phase::Pending { hold: Some(Hold::LaunchFailure) };
const UNKILLABLE: &str = "cannot kill the processes of step 1.batch";

#[test]
fn launches_that_broken_nodes_fail_never_hold_a_job() {
    let mut cluster = Cluster::new(8, "");
    let job = cluster.submit(1, |_| {});
    for number in 1..8 {
        cluster.check(&format!("n{number}"), Some("cannot fork"));
        cluster.fail_launch(job, LaunchFault::Node);
    }
    assert_eq!(cluster.run(job), "RUNNING 7 n8");
}

#[test]
fn a_job_that_fails_on_a_healthy_node_tries_another_and_is_then_held() {
    let mut cluster = Cluster::new(3, "");
    let job = cluster.submit(1, |spec| spec.excluded_nodes = "n2".parse().unwrap());
    cluster.fail_launch(job, LaunchFault::Unconfirmed);
    assert_eq!(cluster.run(job), "RUNNING 1 n3");
    cluster.fail_launch(job, LaunchFault::Unconfirmed);
    assert_eq!(cluster.job(job).phase, HELD);
    assert_eq!(cluster.job(job).spec.excluded_nodes.to_string(), "n2");

    cluster.change(job, Change::Release);
    cluster.fail_launch(job, LaunchFault::Unconfirmed);
    assert_eq!(cluster.run(job), "RUNNING 3 n3");
}

#[test]
fn a_job_with_no_other_node_tries_its_own_five_times() {
    let mut cluster = Cluster::new(2, "");
    cluster.update("n2", NodeChange::Drain);
    let job = cluster.submit(1, |_| {});
    for run in 0..5 {
        assert_eq!(cluster.run(job), format!("RUNNING {run} n1"));
        cluster.fail_launch(job, LaunchFault::Unconfirmed);
    }
    assert_eq!(cluster.job(job).phase, HELD);
}

#[test]
fn a_job_that_may_not_be_requeued_ends_with_whoever_is_to_blame() {
    for (fault, state) in
        [(LaunchFault::Node, JobState::NodeFail), (LaunchFault::Unconfirmed, JobState::Failed)]
    {
        let mut cluster = Cluster::new(2, "");
        let job = cluster.submit(1, |spec| spec.requeue.never = true);
        cluster.fail_launch(job, fault);
        assert_eq!(cluster.job(job).state(), state);
    }
}

#[test]
fn a_cancel_stands_although_the_launch_then_fails() {
    let mut cluster = Cluster::new(2, "");
    let job = cluster.submit(1, |_| {});
    cluster.change(job, Change::Cancel { graceful: false });
    cluster.fail_launch(job, LaunchFault::Node);
    assert_eq!(cluster.run(job), "CANCELLED 0 n1");
}

#[test]
fn an_admins_drain_does_not_hide_a_failed_first_health_check() {
    let mut cluster = Cluster::new(1, "HealthCheckProgram: /check");
    cluster.update("n1", NodeChange::Drain);
    cluster.reconnect("n1");
    let job = cluster.submit(1, |_| {});
    cluster.check("n1", Some("failed"));
    cluster.update("n1", NodeChange::Resume);
    assert_eq!([cluster.run(job), cluster.reason()], ["PENDING 0", "health check failed"]);
    cluster.check("n1", None);
    assert_eq!(cluster.run(job), "RUNNING 0 n1");
}

#[test]
fn small_losses_of_memory_add_up_and_a_passing_health_check_lifts_no_loss() {
    let mut cluster = Cluster::new(1, "");
    for (memory, reason) in [(8192, ""), (8000, ""), (7808, "lost 384M of 8G of memory")] {
        cluster.detect(4, memory);
        cluster.check("n1", None);
        assert_eq!(cluster.reason(), reason);
    }
    cluster.update("n1", NodeChange::DetectHardware);
    cluster.detect(8, 7808);
    assert_eq!(cluster.reason(), "");
    cluster.detect(4, 7808);
    assert_eq!(cluster.reason(), "lost 4 of 8 CPUs");
}

/// A job on both nodes that has been told to end for a requeue, and a job that waits for a node.
fn with_requeue_under_way(config: &str) -> (Cluster, JobId, JobId) {
    let mut cluster = Cluster::new(2, config);
    let (job, next) = (cluster.submit(2, |_| {}), cluster.submit(1, |_| {}));
    cluster.change(job, Change::Requeue { hold: false });
    (cluster, job, next)
}

#[test]
fn an_unkillable_step_frees_the_other_nodes_after_the_timeout_and_never_before() {
    let (mut cluster, job, next) = with_requeue_under_way("");
    cluster.advance(89);
    assert_eq!([cluster.run(next), cluster.reason()], ["PENDING 0", ""]);
    cluster.advance(1);
    assert_eq!([cluster.run(next), cluster.reason()], ["RUNNING 0 n2", UNKILLABLE]);

    cluster.check("n1", None);
    cluster.update("n1", NodeChange::Resume);
    cluster.advance(100_000);
    assert_eq!([cluster.run(job), cluster.reason()], ["COMPLETING 0 n[1-2]", UNKILLABLE]);
    cluster.finish(job, ExitInfo::without_exit(EndReason::Requeued, ""));
    assert_eq!([cluster.run(job), cluster.reason()], ["PENDING 1", ""]);

    // The end of the old run has not freed the CPU that the next job holds by now.
    let third = cluster.submit(1, |spec| spec.required_nodes = "n2".parse().unwrap());
    assert_eq!(cluster.run(third), "PENDING 0");
}

#[test]
fn setting_the_node_down_lets_a_job_with_an_unkillable_step_go_on() {
    let (mut cluster, job, _) = with_requeue_under_way("");
    cluster.advance(90);
    cluster.update("n1", NodeChange::Down);
    cluster.advance(35);
    assert_eq!(cluster.run(job), "PENDING 1");
}

#[test]
fn the_time_in_which_a_node_could_not_be_told_to_kill_does_not_count() {
    let (mut cluster, _, _) = with_requeue_under_way("");
    cluster.0.cluster.node_disconnected(&node("n1"), cluster.0.now());
    cluster.advance(200);
    cluster.reconnect("n1");
    cluster.advance(89);
    assert_eq!(cluster.reason(), "");
    cluster.advance(1);
    assert_eq!(cluster.reason(), UNKILLABLE);
}

#[test]
fn with_a_timeout_of_zero_a_job_keeps_all_of_its_nodes() {
    let (mut cluster, _, next) = with_requeue_under_way("UnkillableStepTimeout: 0");
    cluster.advance(100_000);
    assert_eq!([cluster.run(next), cluster.reason()], ["PENDING 0", ""]);
}
