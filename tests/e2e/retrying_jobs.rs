//! `crane retry`.

use crate::checks::{assert_refused, assert_says};
use crate::harness::Cluster;

#[test]
fn the_failed_tasks_run_again_with_a_new_size_and_their_dependent_follows() {
    let cluster = Cluster::start();
    let body = "[ $CRANE_ARRAY_TASK_ID = 2 ] || [ $SLURM_MEM_PER_NODE = 300 ]";
    cluster.submit("--array=1-3 --mem=100M", body);
    let dependent = cluster.submit("-d afterok:1", "true");
    dependent.wait_for_reason("DependencyNeverSatisfied");
    assert_says(&cluster.run(format!("crane why {dependent}")), &["`crane retry 1`"]);
    assert_refused(&cluster, "crane retry 1_2", &["1_2 has completed"]);
    assert_refused(&cluster, "crane retry 1 --mem=100T", &["memory"]);
    assert_refused(&cluster, "crane retry 99", &["no job 99"]);
    assert!(!cluster.run("cacct -t FAILED").contains("replaced"));

    cluster.kill("cranectld");
    cluster.up();
    cluster.run("crane retry 1 --mem 300M --time 1h");
    assert_eq!(dependent.result(), "COMPLETED 0:0");
    let runs = cluster.run("cacct -XNP -j 1 -o JobID,State,ReqMem,Replaced");
    let expected = "1_1|FAILED|100M|1 1_1|COMPLETED|300M|0 1_2|COMPLETED|100M|0 1_3|FAILED|100M|1 1_3|COMPLETED|300M|0";
    assert_eq!(runs.replace('\n', " "), expected);
    assert_eq!(cluster.run("cacct -X -t FAILED").matches("replaced").count(), 2);
    assert_eq!(cluster.job("1_1").show()["time_limit"], 3600.0);
}

#[test]
fn why_does_not_contradict_itself_about_a_job_that_was_requeued_after_it_failed() {
    let cluster = Cluster::start();
    let first = cluster.submit("", "((CRANE_RESTART_COUNT))");
    let dependent = cluster.submit("-d afterok:1", "true");
    dependent.wait_for_reason("DependencyNeverSatisfied");
    cluster.run("ccontrol requeue 1");
    assert_eq!(first.result(), "COMPLETED 0:0");
    assert_says(&cluster.run("crane why 2"), &["but an earlier run did not", "`crane retry 2`"]);
    cluster.run("crane retry 2");
    assert_eq!(dependent.result(), "COMPLETED 0:0");
}
