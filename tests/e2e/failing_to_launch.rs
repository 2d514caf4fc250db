//! Launches that fail because a node has run out of something, and those that only seem to.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::checks::{assert_says, wait_for_rows};
use crate::harness::{Cluster, cgroups, eventually, wait_until};

/// Returns the node's state and reason.
#[track_caller]
fn wait_for_drain(cluster: &Cluster, node: &str) -> String {
    eventually(|| {
        let state = cluster.node_state(node);
        if state.starts_with("drain ") { Ok(state) } else { Err(format!("a drain, not {state}")) }
    })
}

/// Sets craned's soft limit on open files.
fn limit_files(cluster: &Cluster, node: &str, limit: u32) {
    let craned = cluster.pid(&format!("craned-{node}")).unwrap();
    cluster.run(format!("prlimit --pid {craned} --nofile={limit}:"));
}

/// The queue must wait while the node is broken, and then run to its end with no admin.
#[track_caller]
fn assert_queue_outlasts(cluster: &Cluster, cause: &str, repair: impl FnOnce()) {
    cluster.run("cbatch --array=1-20 -o /dev/null --wrap 'echo $CRANE_ARRAY_TASK_ID >>runs'");
    assert_says(&wait_for_drain(cluster, "n1"), &[cause]);
    assert_eq!(cluster.run("squeue -hr -t PD | wc -l"), "20");
    repair();
    wait_for_rows(cluster, "squeue -h", &[]);
    assert_eq!(cluster.run("sort -n runs"), cluster.run("seq 20"));
    assert_eq!(cluster.run("sacct -nXP -o State -s F,NF -S today -E now"), "");
    assert_eq!(cluster.node_state("n1"), "idle");
}

#[test]
fn a_node_with_no_descriptors_left_is_drained_until_it_has_some_and_fails_no_job() {
    let cluster = Cluster::start();
    limit_files(&cluster, "n1", 3);
    assert_queue_outlasts(&cluster, "Too many open files", || limit_files(&cluster, "n1", 1024));
}

#[test]
fn a_prolog_that_the_node_cannot_start_holds_no_job_and_its_epilog_runs_later() {
    let cluster = Cluster::with("--cpus 1 --set Prolog=/bin/true --set Epilog=$PWD/Epilog");
    cluster.install("Epilog", "echo $CRANE_JOB_RESTART_COUNT >>epilogs");
    limit_files(&cluster, "n1", 3);
    let job = cluster.submit("", "true");
    wait_until("a drain", || cluster.node_state("n1").contains("Too many open files"));
    limit_files(&cluster, "n1", 1024);
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert_eq!(cluster.read("epilogs"), "0\n1\n");
}

#[test]
fn a_job_whose_step_a_node_cannot_launch_is_requeued_and_runs_elsewhere() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    limit_files(&cluster, "n2", 3);
    let job = cluster.submit("-N2", "crun printenv CRANE_NODENAME >nodes");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert_eq!(cluster.run("sort nodes"), "n1\nn3");
    limit_files(&cluster, "n2", 1024);
}

/// Runs a job, and returns the node's fork server.
fn fork_server(cluster: &Cluster, node: &str) -> crane_process::Process {
    cluster.run(format!("crun -w {node} bash -c 'cut -d\" \" -f4 /proc/$PPID/stat >{node}'"));
    cluster.process(node)
}

#[test]
fn a_launch_that_dies_with_the_fork_server_is_requeued() {
    let cluster = Cluster::start();
    // It cannot receive the step's socket, and exits.
    let fork_server = fork_server(&cluster, "n1");
    cluster.run(format!("prlimit --pid {} --nofile=0:", fork_server.pid));
    let job = cluster.submit("", "true");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
    assert!(!fork_server.signal(Signal::SIGCONT as i32));
}

#[test]
fn a_job_that_fails_to_launch_on_two_healthy_nodes_is_held_and_drains_neither() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    // These supervisors can write the small files of a launch, but not this job's script.
    for node in ["n1", "n2"] {
        cluster.run(format!("prlimit --pid {} --fsize=10000:", fork_server(&cluster, node).pid));
    }
    let job = cluster.submit("", &format!("#{}\necho $CRANE_NODENAME", "x".repeat(20_000)));
    job.wait_for_reason("launch_failed_requeued_held");
    assert_eq!(cluster.run(format!("cacct -XNP -o NodeList -j {job} | head -2")), "n1\nn2");
    assert_eq!(cluster.run("sinfo -h -o %t"), "idle");
    assert_says(&cluster.run(format!("crane why {job}")), &["could not be launched", "too large"]);

    cluster.run("ccontrol update NodeName=n1 State=drain Reason=test");
    cluster.run(format!("ccontrol release {job}"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output().lines().last(), Some("n3"));
}

#[test]
fn what_a_user_can_bring_about_fails_only_that_users_job() {
    let cluster = Cluster::start();
    for line in [
        "ulimit -Su 1; exec crun bash -c 'exit 1'",
        "ulimit -Sn 20 -v 4000000; exec crun --chdir=/nowhere true",
        "crun /no/such/program",
    ] {
        assert_ne!(cluster.attempt(line).code, 0, "{line}");
    }
    // One supervisor has too few descriptors for this many tasks.
    cluster.run(format!("prlimit --pid {} --nofile=64:", fork_server(&cluster, "n1").pid));
    let job = cluster.submit("", "crun -n100 --overcommit sleep 600 || exit 3");
    assert_eq!((job.result().as_str(), job.runs().len()), ("FAILED 3:0", 1));
    assert_says(&job.output(), &["Too many open files"]);
    assert!(!cluster.read("../cluster/log/cranectld.log").contains("drained"));
}

/// A cgroup beneath this process's, with the pids controller.
struct PidsCgroup(PathBuf);

impl PidsCgroup {
    fn new(name: &str) -> Self {
        let own = cgroups::memberships(Pid::this()).into_iter();
        let mut own = own.filter(|(mount, _)| cgroups::is_v2() || mount.ends_with("pids"));
        let (mount, path) = own.next().unwrap();
        let directory = mount.join(&path[1..]).join(format!("crane-test-{}-{name}", Pid::this()));
        fs::create_dir(&directory).unwrap();
        Self(directory)
    }

    fn write(&self, file: &str, text: impl ToString) {
        fs::write(self.0.join(file), text.to_string()).unwrap();
    }
}

impl Drop for PidsCgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_that_cannot_fork_is_drained_until_it_can_and_fails_no_job() {
    // What fails is craned's own fork, then the fork server's, and then a supervisor's.
    for room in 0..3 {
        let (cluster, limited) = (Cluster::with("--cpus 1"), PidsCgroup::new("fork"));
        cluster.kill("craned-n1");
        let joined = format!("echo $$ >{}/cgroup.procs", limited.0.display());
        let _craned =
            cluster.spawn(format!("bash -c '{joined}; exec craned --node n1 --cgroup=none'"));
        cluster.wait_for_node("n1", "idle");
        let count = fs::read_to_string(limited.0.join("pids.current")).unwrap();
        limited.write("pids.max", count.trim().parse::<u32>().unwrap() + room);
        let repair = || limited.write("pids.max", "max");
        assert_queue_outlasts(&cluster, "Resource temporarily unavailable", repair);
    }
}
