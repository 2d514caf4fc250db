//! Jobs that are warned because their node is going away, or because they are being parked.

use jiff::Timestamp;
use serde_json::Value;

use crate::checks::{assert_refused, assert_says};
use crate::harness::{Cluster, Hosts, Job, wait_until};

const EVICT: &str = "ccontrol update NodeName=n1 State=drain Reason=spot";

/// The first run saves `$CRANE_JOB_STATUS` in `status.JOB` when it is warned. Later runs exit at once.
fn saving<'a>(cluster: &'a Cluster, options: &str) -> Job<'a> {
    let job = cluster.submit(
        &format!("--signal=B:USR1@1h {options}"),
        r#"((CRANE_RESTART_COUNT)) && exit
           source traps.sh script.$CRANE_JOB_ID
           trap 'cp "$CRANE_JOB_STATUS" status.$CRANE_JOB_ID; exit 0' USR1; idle"#,
    );
    cluster.wait_until_ready(&[&format!("script.{job}")]);
    job
}

#[track_caller]
fn assert_saved(cluster: &Cluster, job: &Job<'_>, reason: &str) {
    let status: Value =
        serde_json::from_str(&cluster.wait_for_file(&format!("status.{job}"))).unwrap();
    assert_eq!(status["reason"], reason);
}

/// One task on each of two nodes, which the first run records in `n1` and `n2`.
fn on_both_nodes<'a>(cluster: &'a Cluster, options: &str) -> Job<'a> {
    let body = "((CRANE_RESTART_COUNT)) || crun bash -c 'exec recorder $SLURMD_NODENAME'";
    let job = cluster.submit(&format!("-N2 {options}"), body);
    cluster.wait_until_ready(&["n1", "n2"]);
    job
}

#[track_caller]
fn assert_ran_again(job: &Job<'_>, reason: &str) {
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), [&format!("REQUEUED {reason}"), "COMPLETED None"]);
}

#[test]
fn an_evicted_job_is_warned_on_every_node_and_never_early() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let job = on_both_nodes(&cluster, "--signal=USR1@2");
    cluster.run(format!("{EVICT} Evict=1:00:00"));
    assert_says(&cluster.run("cqueue -o Reason,NextWarning"), &["Evicted", "USR1 in 59:"]);
    assert_says(&cluster.run("crane why 1"), &["will be ended at", "evicted from n1", "(spot)"]);

    let before = Timestamp::now();
    cluster.run("scontrol update nodename=n1 reason=spot evict=4");
    assert_ran_again(&job, "Evicted");
    for recording in ["n1", "n2"].map(|node| cluster.recording(node)) {
        assert_eq!(recording.signals(), ["USR1", "TERM"]);
        recording.assert_not_before("USR1", before, 2);
        recording.assert_not_before("TERM", before, 4);
    }
    assert_eq!(
        (job.field("node_list").as_str(), cluster.node_state("n1").as_str()),
        ("n[2-3]", "drain spot")
    );
    assert_says(&job.output(), &["DUE TO EVICTION"]);
    assert_says(&cluster.run("ccontrol show job 1"), &["Event=Evicted"]);
    assert_says(
        &cluster.run("crane trace 1"),
        &["evicted from n1 (spot)", "begins to end: evicted"],
    );
}

#[test]
fn a_mistaken_eviction_says_why_and_drains_nothing() {
    let cluster = Cluster::start();
    assert_refused(&cluster, &format!("{EVICT} Evict=soon"), &["Evict", "soon"]);
    assert_refused(&cluster, "ccontrol update NodeName=n1 Evict=2m", &["needs a reason"]);
    assert_refused(&cluster, "ccontrol update NodeName=n1 State=resume Evict=2m", &["State=drain"]);
    assert_refused(&cluster, "ccontrol hold --graceful 1", &["requeue"]);
    assert_eq!(cluster.node_state("n1"), "idle");
}

#[test]
#[ignore = "needs root and iproute2"]
fn root_on_a_node_may_evict_its_own_jobs_and_cannot_lift_an_admins_drain() {
    let hosts = Hosts::in_namespaces();
    let [n1, n2] = ["n1", "n2"].map(|node| hosts.join_node(node));
    let (ada, head) = (hosts.by("ada", "head"), hosts.on("head"));
    let body = r#"((CRANE_RESTART_COUNT)) || exec recorder task --exit-on 10"#;
    let job = ada.submit("-w n1 --signal=B:USR1@1h", body);
    ada.wait_until_ready(&["task"]);

    let evict = format!("{EVICT} Evict=2m");
    assert_says(&n2.refuse(&evict), &["admin"]);
    hosts.by("ada", "n1").refuse(&evict);
    n1.refuse("ccontrol update NodeName=n[1-2] Reason=spot Evict=2m");
    n1.refuse("ccontrol update NodeName=n1 State=down Reason=spot");
    n1.run(&evict);
    job.wait_for_state("PENDING");
    n1.run("ccontrol update NodeName=n1 State=resume");
    assert_ran_again(&job, "Evicted");

    head.run("ccontrol update NodeName=n1 State=drain Reason=disks");
    for change in ["State=resume", "State=undrain", "Reason=other"] {
        assert_says(
            &n1.refuse(format!("ccontrol update NodeName=n1 {change}")),
            &["only an admin"],
        );
    }
    n1.run(&evict);
    n1.refuse("ccontrol update NodeName=n1 State=resume");
    assert_eq!(head.run("cinfo -N -n n1 -o Reason | tail -1").trim(), "disks");
}

#[test]
fn a_shutdown_warns_the_jobs_other_nodes_too_and_waits_for_at_most_the_grace() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set ShutdownGrace=3");
    let job = on_both_nodes(&cluster, "--signal=USR1@1h");
    let before = Timestamp::now();
    cluster.run("\"$CRANE\" craned --shutdown --shared-host --node n2");
    cluster.assert_signals(&["n2"], &["USR1", "TERM"]);
    for recording in ["n1", "n2"].map(|node| cluster.recording(node)) {
        recording.wait_for_signals(["USR1", "TERM"]);
        recording.assert_not_before("TERM", before, 2);
    }
    job.wait_for_state("PENDING");
    cluster.up();
    assert_ran_again(&job, "NodeShutdown");
    assert_says(&cluster.run("crane why 1"), &["n2 began to shut down"]);
}

#[test]
fn a_shutdown_warns_while_the_controller_is_away() {
    let cluster = Cluster::start();
    let job = saving(&cluster, "");
    cluster.kill("cranectld");
    cluster.run("\"$CRANE\" craned --shutdown --node n1");
    assert_saved(&cluster, &job, "node_shutdown");
    cluster.up();
    assert_ran_again(&job, "NodeShutdown");
}

#[test]
fn crane_down_can_keep_the_whole_queue() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let [first, second, once] = ["", "", "--no-requeue"].map(|options| saving(&cluster, options));
    let waiting = cluster.submit("", "echo >started");
    let said = cluster.run("crane down --keep --dir \"$DIR\" 2>&1");
    assert_says(
        &said,
        &["warning 3 running jobs", "job 3 cannot be requeued", "3 unfinished jobs"],
    );
    assert!(["cranectld", "craned-n1"].iter().all(|daemon| cluster.pid(daemon).is_none()));
    assert_eq!(cluster.read("started"), "");

    cluster.up();
    for job in [&first, &second] {
        assert_saved(&cluster, job, "node_shutdown");
        assert_ran_again(job, "NodeShutdown");
    }
    assert_eq!([once.result(), waiting.result()], ["NODE_FAIL 0:0", "COMPLETED 0:0"]);
}

#[test]
fn crane_down_on_a_joined_host_can_send_its_jobs_elsewhere() {
    let hosts = Hosts::on_loopback();
    let (node, head) = (hosts.join_node("n1"), hosts.on("head"));
    let job = saving(&head, "");
    hosts.join_node("n2");
    node.run("crane down --keep --dir \"$DIR\"");
    assert_saved(&head, &job, "node_shutdown");
    assert_ran_again(&job, "NodeShutdown");
}

#[test]
fn a_parked_job_is_warned_and_then_requeued() {
    let cluster = Cluster::start();
    let job = saving(&cluster, "");
    cluster.run("scontrol requeuehold --graceful 1");
    job.wait_for_reason("JobHeldUser");
    assert_saved(&cluster, &job, "requeued");

    cluster.submit("--signal=B:USR1@2", "exec recorder run$CRANE_RESTART_COUNT");
    cluster.wait_until_ready(&["run0"]);
    let before = Timestamp::now();
    cluster.run("ccontrol requeue --graceful 2");
    cluster.wait_until_ready(&["run1"]);
    cluster.assert_signals(&["run0"], &["USR1", "TERM"]);
    cluster.recording("run0").assert_not_before("TERM", before, 2);
}

#[test]
fn crane_down_starts_no_job_as_the_nodes_go_and_waits_for_the_lead_of_a_step_on_another_node() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let body = "((CRANE_RESTART_COUNT)) || crun -w n2 -N1 -n1 --signal=USR1@3 recorder task";
    let running = cluster.submit("-N2 -t 10", body);
    cluster.wait_until_ready(&["task"]);
    cluster.submit("-N2 -c2 -t 20", "true");
    let behind = cluster.submit("--no-requeue -t 20", "true");
    let before = Timestamp::now();
    cluster.run("crane down --keep --dir \"$DIR\"");
    let after = Timestamp::now();
    cluster.assert_signals(&["task"], &["USR1", "TERM"]);
    cluster.recording("task").assert_not_before("TERM", before, 3);

    cluster.up();
    assert_ran_again(&running, "NodeShutdown");
    assert_eq!(behind.result(), "COMPLETED 0:0");
    assert!(behind.started() > after);
}

#[test]
fn a_shutdown_ends_a_job_that_is_within_its_over_time_limit() {
    let cluster = Cluster::with("--cpus 1 --set OverTimeLimit=1h");
    let job = cluster.submit("--time=1s", "((CRANE_RESTART_COUNT)) || exec recorder script");
    cluster.wait_until_ready(&["script"]);
    wait_until("its limit", || job.elapsed() > 1.0);
    cluster.run("crane down --keep --dir \"$DIR\"");
    cluster.assert_signals(&["script"], &["TERM"]);
    cluster.up();
    assert_ran_again(&job, "NodeShutdown");
}

#[test]
fn a_node_that_a_job_holds_but_has_no_step_on_still_warns_it_of_a_shutdown() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let job = saving(&cluster, "-N2");
    cluster.run("\"$CRANE\" craned --shutdown --shared-host --node n2");
    assert_saved(&cluster, &job, "node_shutdown");
    assert_ran_again(&job, "NodeShutdown");
    assert_eq!(job.field("node_list"), "n[1,3]");
}

#[test]
fn a_shutdown_asks_systemd_for_the_configured_grace_and_kill_wait() {
    let cluster = Cluster::with("--cpus 1 --set ShutdownGrace=20m --set KillWait=5m");
    cluster.run("crun true");
    let systemd = std::os::unix::net::UnixDatagram::bind(cluster.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    cluster.run("NOTIFY_SOCKET=$PWD/notify \"$CRANE\" craned --shutdown --node n1");
    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    let asked = str::from_utf8(&message[..length]).unwrap().strip_prefix("EXTEND_TIMEOUT_USEC=");
    assert!(asked.unwrap().parse::<u64>().unwrap() > 25 * 60 * 1_000_000, "{asked:?}");
}
