//! A corrupt or stray file in the spool is named in craned's log, and stops nothing.

use crate::checks::{UNTIL_GO, assert_says, wait_for_text};
use crate::harness::{Cluster, wait_until};

const LOG: &str = "../cluster/log/craned-n1.log";

/// Ways to put something wrong at `$f`.
const DAMAGE: [&str; 5] =
    ["echo garbage >$f", ": >$f", "mkdir -p $f/full", "mkfifo $f", "ln -s $f $f"];

fn damage(cluster: &Cluster, files: &str, how: &str) {
    cluster.run(format!("cd \"$DIR\"/spool/n1; for f in {files}; do rm -rf $f; {how}; done"));
}

#[test]
fn craned_starts_names_the_file_keeps_its_running_job_and_takes_new_ones() {
    let cluster = Cluster::start();
    let job = cluster.submit("", &format!("echo >started; {UNTIL_GO}"));
    cluster.wait_for_file("started");
    for (how, next) in DAMAGE.into_iter().zip(2..) {
        cluster.kill("craned-n1");
        cluster.write(LOG, "");
        let named = "allegiance 1.0.batch/boot 1.0.batch/cgroup 1.0.batch/result 01.0.batch core";
        damage(&cluster, named, how);
        damage(&cluster, &format!("allegiance.new shared hooks probe {next}.0.batch"), how);
        cluster.up();
        for file in named.split(' ') {
            wait_for_text(&cluster, LOG, &format!("spool/n1/{file}"));
        }
        assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0", "{how}");
    }
    cluster.write("go", "");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["COMPLETED None"]);
}

#[test]
fn a_file_that_appears_under_a_running_craned_blocks_no_launch() {
    let cluster = Cluster::start();
    cluster.run("crun true");
    for (how, next) in DAMAGE.into_iter().zip(2..) {
        damage(&cluster, &format!("shared/boot shared/cgroup probe {next}.0.batch"), how);
        let job = cluster.submit("", "cat ${CRANE_JOB_STATUS%/*}/boot");
        assert_eq!(job.result(), "COMPLETED 0:0", "{how}");
        assert_eq!(job.output(), cluster.run("cat /proc/sys/kernel/random/boot_id"));
        assert_eq!(job.runs(), ["COMPLETED None"]);
        wait_for_text(
            &cluster,
            LOG,
            &format!("spool/n1/{next}.0.batch has the name of a new step"),
        );
    }
    assert_says(&cluster.read(LOG), &["spool/n1/shared/cgroup: it is corrupt"]);
    assert_eq!(cluster.run("cat \"$DIR\"/spool/n1/2.0.batch.stray-*"), "garbage");

    damage(&cluster, "shared", "mkfifo $f");
    cluster.run("cbatch --wait --wrap true");
    wait_for_text(&cluster, LOG, "spool/n1/shared is not a directory");
}

#[test]
fn a_result_that_cannot_be_read_is_a_failure_of_the_node_and_not_of_the_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("--no-requeue", "echo $PPID >supervisor; await go");
    let supervisor = cluster.process("supervisor");
    cluster.kill("craned-n1");
    cluster.write("go", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    damage(&cluster, "1.0.batch/result", "echo garbage >$f");
    cluster.up();
    assert_says(&job.result(), &["NODE_FAIL"]);
    assert_says(&job.show().to_string(), &["spool/n1/1.0.batch/result: it is corrupt"]);
}
