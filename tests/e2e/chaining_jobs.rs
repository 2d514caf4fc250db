//! Jobs that wait for other jobs.

use crate::checks::{assert_refused, assert_says, assert_waits, wait_for_rows};
use crate::harness::{Cluster, Job};

const DONE: &str = "COMPLETED 0:0";
const NEVER: &str = "DependencyNeverSatisfied";

fn after<'a>(cluster: &'a Cluster, conditions: &str) -> Job<'a> {
    cluster.submit(&format!("--dependency='{conditions}'"), "true")
}

#[test]
fn a_comma_needs_every_condition_and_a_question_mark_any_one() {
    let cluster = Cluster::start();
    let failing = cluster.submit("", "await one; false");
    cluster.submit("", "await two");
    let [all, any, neither, doomed] = [
        "afterany:1,afterok:2",
        "afterok:1?afterok:2",
        "afterok:1?afternotok:2",
        "afterok:1,afterok:2",
    ]
    .map(|conditions| after(&cluster, conditions));
    let at_once = after(&cluster, "afterok:2?afternotok:1");
    cluster.write("one", "\n");
    assert_eq!([failing.result(), at_once.result()], ["FAILED 1:0", DONE]);
    [&all, &any, &neither].into_iter().for_each(|job| assert_waits(job, "Dependency"));
    assert_waits(&doomed, NEVER);
    assert_eq!(any.field("dependency"), "afterok:1(failed)?afterok:2(unfulfilled)");
    cluster.write("two", "\n");
    assert_eq!([all.result(), any.result()], [DONE; 2]);
    assert_waits(&neither, NEVER);
}

#[test]
fn kill_on_invalid_dep_cancels_a_whole_chain_and_its_clean_up_runs() {
    let cluster = Cluster::start();
    cluster.submit("", "await go; false");
    let chain = [1, 2]
        .map(|id| cluster.submit(&format!("-d afterok:{id} --kill-on-invalid-dep=yes"), "true"));
    let kept = cluster.submit("-d afterok:1 --kill-on-invalid-dep=no", "true");
    let clean_up = after(&cluster, "afternotok:3");
    cluster.write("go", "\n");
    assert_eq!(clean_up.result(), DONE);
    for job in chain {
        assert_eq!([job.field("state"), job.field("reason")], ["CANCELLED", NEVER]);
    }
    assert_waits(&kept, NEVER);
    let late = cluster.attempt("cbatch -W -d afterok:1 --kill-on-invalid-dep --wrap true");
    assert_eq!(late.code, 1);
    assert_says(&late.err, &["CANCELLED", "dependency"]);
}

#[test]
fn aftercorr_starts_each_task_when_its_counterpart_has_succeeded() {
    let cluster = Cluster::start();
    cluster.submit("-a 0-3", "await go$CRANE_ARRAY_TASK_ID; [ $CRANE_ARRAY_TASK_ID != 1 ]");
    cluster.write("go3", "\n");
    assert_eq!(cluster.job("1_3").result(), DONE);
    assert_eq!(cluster.submit("-a 0-3 -d aftercorr:1", "true").to_string(), "5");
    let listing = "cacct -X -N -P -j 5 -o JobID,State,Reason";
    wait_for_rows(&cluster, listing, &["5_[0-2]|PENDING|Dependency", "5_3|COMPLETED|None"]);
    cluster.kill("cranectld");
    cluster.up();
    cluster.run("echo | tee go1 go2");
    let mut rows = [
        "5_0|PENDING|Dependency",
        "5_1|PENDING|DependencyNeverSatisfied",
        "5_2|COMPLETED|None",
        "5_3|COMPLETED|None",
    ];
    wait_for_rows(&cluster, listing, &rows);
    cluster.write("go0", "\n");
    rows[0] = "5_0|COMPLETED|None";
    wait_for_rows(&cluster, listing, &rows);
}

#[test]
fn a_job_that_ends_while_the_controller_is_down_still_resolves_its_dependents() {
    let cluster = Cluster::start();
    cluster.submit("", "echo >started; await go; echo >ended");
    let [ok, not_ok] = ["afterok:1", "afternotok:1"].map(|conditions| after(&cluster, conditions));
    cluster.wait_for_file("started");
    cluster.kill("cranectld");
    cluster.write("go", "\n");
    cluster.wait_for_file("ended");
    cluster.up();
    assert_eq!(ok.result(), DONE);
    assert_waits(&not_ok, NEVER);
}

#[test]
fn only_the_last_run_of_a_requeued_job_counts() {
    let cluster = Cluster::start();
    cluster.submit("-H --requeue-on=exit:9", "[ -e again ] || { touch again; exit 9; }");
    let [ok, not_ok] = ["afterok:1", "afternotok:1"].map(|conditions| after(&cluster, conditions));
    cluster.run("ccontrol release 1");
    assert_eq!(ok.result(), DONE);
    assert_waits(&not_ok, NEVER);
    assert_eq!(after(&cluster, "afterok:1").result(), DONE);
}

#[test]
fn crun_waits_for_its_dependency() {
    let cluster = Cluster::start();
    cluster.submit("--begin=now+1", "echo first >marker");
    assert_eq!(cluster.run("crun -d afterok:1 cat marker"), "first");
}

#[test]
fn a_bad_dependency_is_refused_with_the_cause() {
    let cluster = Cluster::start();
    cluster.submit("--hold", "true");
    for (conditions, part) in [
        ("afterok:2", "no such job"),
        ("afterok:1_3", "no such job"),
        ("afterok:", "names no job"),
        ("afterok:x", "\"x\""),
        ("before:1", "try after, afterok"),
        ("after:1+soon", "minutes"),
        ("singleton:1", "takes no job"),
        ("afterok:1,after:1?after:1", "both , and ?"),
    ] {
        let line = format!("cbatch -d '{conditions}' --wrap true");
        assert_refused(&cluster, &line, &["--dependency", part]);
    }
    assert_refused(&cluster, "cbatch --kill-on-invalid-dep=2 --wrap true", &["neither yes nor no"]);
}
