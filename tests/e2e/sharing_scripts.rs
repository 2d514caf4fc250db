//! The tasks of an array share one copy of a large script or environment.

use std::fs;

use crane_model::node::Capabilities;
use crane_model::wire::{Envelope, StepAction, StepCommand, ToNode};
use crane_protos::Message;

use crate::checks::{sorted, wait_for_rows};
use crate::harness::{Cluster, connect_mock_node, wait_until};

const SCRIPT_BYTES: usize = 4 << 20;
const ENVIRONMENT_BYTES: usize = 400_000;

/// Each task runs `body`, and has four large variables, `LARGE1` to `LARGE4`.
fn submit_large_array(cluster: &Cluster, tasks: usize, body: &str) {
    let padding = "# padding\n".repeat(SCRIPT_BYTES / 10);
    cluster.write("large.sh", format!("#!/bin/bash -e\n{body}\nexit\n{padding}"));
    let each = ENVIRONMENT_BYTES / 4;
    cluster.run(format!(
        "export LARGE{{1..4}}=$(printf %0{each}d 0); sbatch --array=1-{tasks} --mem=10M large.sh"
    ));
}

/// The bytes that a node is sent until it has the launch of each task.
fn bytes_on_link(capabilities: Capabilities, tasks: usize) -> usize {
    let cluster = Cluster::with("--cpus 20");
    cluster.kill("craned-n1");
    let frames = connect_mock_node(&cluster, capabilities);
    wait_for_rows(&cluster, "sinfo -h -o %T", &["idle"]);
    submit_large_array(&cluster, tasks, "true");
    let (mut bytes, mut launches) = (0, 0);
    while launches < tasks {
        let frame = frames.recv().unwrap();
        if let ToNode::Order(StepCommand { action: StepAction::Launch(_), .. }) = frame {
            launches += 1;
        }
        bytes += Envelope::new(0, 0).next_frame(frame).to_bytes().len();
    }
    cluster.run("scancel --me");
    cluster.up();
    bytes
}

fn peak_memory(cluster: &Cluster, daemon: &str) -> usize {
    let status =
        fs::read_to_string(format!("/proc/{}/status", cluster.pid(daemon).unwrap())).unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
    words.nth(1).unwrap().parse::<usize>().unwrap() << 10
}

fn large_files(cluster: &Cluster) -> String {
    cluster.run("find \"$DIR\"/spool -type f -size +100k 2>/dev/null || true")
}

#[test]
fn a_script_and_an_environment_cross_a_link_once_for_ten_times_the_tasks() {
    let once = SCRIPT_BYTES + ENVIRONMENT_BYTES;
    for tasks in [2, 20] {
        let bytes = bytes_on_link(Capabilities::ALL, tasks);
        assert!((once..once + 50_000).contains(&bytes), "{bytes} bytes for {tasks} tasks");
    }
}

#[test]
fn a_node_of_the_first_release_gets_them_in_each_launch() {
    assert!(bytes_on_link(Capabilities::IMPLIED, 2) > 2 * (SCRIPT_BYTES + ENVIRONMENT_BYTES));
}

#[test]
fn tasks_that_start_together_cost_the_daemons_no_more_memory() {
    let [few, many] = [2, 20].map(|tasks| {
        let cluster = Cluster::with("--cpus 20");
        let body = "cmp $0 large.sh; stat -c \"%h %a ${#LARGE4}\" $0 >>files; await go";
        submit_large_array(&cluster, tasks, body);
        wait_until("every task to start", || cluster.read("files").lines().count() == tasks);
        let files = cluster.read("files");
        let mut files = sorted(&files);
        files.dedup();
        assert_eq!(files, ["1 500 100000"]);

        cluster.write("go", "go");
        wait_for_rows(&cluster, "sacct -nXP -o State", &vec!["COMPLETED"; tasks]);
        wait_until("the spool to be empty", || large_files(&cluster).is_empty());
        ["cranectld", "craned-n1"].map(|daemon| peak_memory(&cluster, daemon))
    });
    for (few, many) in few.into_iter().zip(many) {
        assert!(many < few + 3 * SCRIPT_BYTES, "{few} bytes for 2 tasks, and {many} for 20");
    }
}

#[test]
fn later_tasks_get_the_script_after_either_daemon_has_restarted() {
    let cluster = Cluster::with("--cpus 2");
    let body = "echo >started$SLURM_ARRAY_TASK_ID; await go$SLURM_ARRAY_TASK_ID; cmp $0 large.sh";
    submit_large_array(&cluster, 4, body);
    for (task, daemon) in [(2, "craned-n1"), (3, "cranectld")] {
        cluster.wait_for_file(&format!("started{task}"));
        cluster.kill(daemon);
        cluster.up();
        cluster.write(&format!("go{task}"), "go");
    }
    cluster.run("echo | tee go1 go4");
    wait_for_rows(&cluster, "sacct -nXP -o State", &["COMPLETED"; 4]);
    wait_until("the spool to be empty", || large_files(&cluster).is_empty());
}

#[test]
fn a_task_that_overwrites_its_script_harms_no_other_task() {
    let cluster = Cluster::with("--cpus 2");
    let body = "if [ $SLURM_ARRAY_TASK_ID = 1 ]; then await second; chmod u+w $0; : >$0; echo >done; exit; fi
        echo >second; await done; cmp $0 large.sh; echo >>intact";
    submit_large_array(&cluster, 4, body);
    wait_for_rows(&cluster, "sacct -nXP -o State", &["COMPLETED"; 4]);
    assert_eq!(cluster.read("intact").lines().count(), 3);
}

#[test]
#[ignore = "needs root, for chattr"]
fn a_spool_that_cannot_take_a_large_script_drains_its_node_and_fails_no_job() {
    let cluster = Cluster::with("--cpus 2");
    cluster.run("crun true; chattr +i $DIR/spool/n1/shared");
    submit_large_array(&cluster, 4, "true");
    let drained = cluster.attempt(
        "timeout 60 sh -c 'until sinfo -hR | grep -q n1 && sacct -nXD | grep -q REQ; do sleep 0.1; done'",
    );
    cluster.run("chattr -i $DIR/spool/n1/shared");
    assert_eq!(drained.code, 0);
    wait_for_rows(&cluster, "sacct -nXP -o State", &["COMPLETED"; 5]);
}
