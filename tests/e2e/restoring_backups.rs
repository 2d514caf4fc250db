//! A store that is restored from a backup while jobs are running.

use crate::checks::{UNTIL_GO, assert_refused, assert_says, sorted, wait_for_rows, wait_for_text};
use crate::harness::{Cluster, Hosts};

/// Records each start, and runs until the file `go` exists.
fn script() -> String {
    format!(
        "echo $CRANE_JOB_NAME${{CRANE_ARRAY_TASK_ID:+_$CRANE_ARRAY_TASK_ID}} >>starts; {UNTIL_GO}"
    )
}

/// Returns what the import says. The controller is left stopped.
fn restore(cluster: &Cluster, options: &str) -> String {
    cluster.kill("cranectld");
    cluster.run(format!("rm $DIR/state/crane.db*; crane store import {options} backup.db 2>&1"))
}

#[test]
fn running_jobs_finish_once_and_keep_their_resources() {
    let cluster = Cluster::with("--nodes 2 --cpus 3");
    let known = cluster.submit("-J known --time=1h", &script());
    let ended = cluster.submit("-J ended", "echo ended >>starts; await end");
    let queued = cluster.submit("-J queued --hold", &script());
    let array = cluster.submit("-J array --hold --array=1-3%2", &script());
    wait_for_rows(&cluster, "cat starts || true", &["known", "ended"]);
    cluster.run("crane store backup backup.db; echo >end");
    assert_eq!(ended.result(), "COMPLETED 0:0");
    known.update("TimeLimit=2h");
    let later = cluster.submit("-J later -N2", &format!("{}; crun true; exit 3", script()));
    cluster.run(format!("ccontrol release {queued} {array}"));
    let started = ["known", "ended", "queued", "array_1", "array_2", "later"];
    wait_for_rows(&cluster, "cat starts", &started);
    let listing = "squeue -h -t R -o '%i %j %u %C %l %R'";
    let before = cluster.run(listing);

    // craned remembers the launches across a restart of its own.
    cluster.kill("craned-n1");
    assert_says(&restore(&cluster, ""), &["copied 4 jobs", "2 pending jobs", "--hold"]);
    cluster.up();
    assert_eq!(sorted(&cluster.run(listing)), sorted(&before));
    assert_eq!(ended.result(), "NODE_FAIL 0:0");
    assert_says(&cluster.run(format!("cacct -XNP -o Detail -j {ended}")), &["result is unknown"]);
    assert_refused(&cluster, &format!("ccontrol requeue {later}"), &["after the backup"]);
    let new = cluster.submit("", "true");
    assert!(new.to_string().parse::<u64>().unwrap() > 1_000_000);
    assert_eq!(new.field("state"), "PENDING");

    cluster.run(format!("touch go; ccontrol release {array}"));
    let results = [&known, &queued, &later, &new].map(|job| job.result());
    assert_eq!(results, ["COMPLETED 0:0", "COMPLETED 0:0", "FAILED 3:0", "COMPLETED 0:0"]);
    wait_for_rows(&cluster, "cqueue -N", &[]);
    wait_for_rows(&cluster, "cat starts", &[&started[..], &["array_3"]].concat());
    let tasks = cluster.run(format!("cacct -XNP -o State -j {array}"));
    assert_eq!(tasks, ["COMPLETED"; 3].join("\n"));
}

#[test]
fn a_step_from_after_the_backup_goes_on_and_a_placeholder_can_be_cancelled() {
    let cluster = Cluster::start();
    let body =
        format!("await start; crun sh -c 'echo >in_step; {UNTIL_GO}; echo one'; crun echo two");
    let known = cluster.submit("", &body);
    known.wait_for_state("RUNNING");
    cluster.run("crane store backup backup.db; echo >start");
    let later = cluster.submit("", "echo $$ >later; exec sleep 600");
    let crun =
        cluster.spawn_named("crun", &format!("crun sh -c 'echo >in_job; {UNTIL_GO}; exit 5'"));
    ["in_step", "in_job", "later"].iter().for_each(|file| drop(cluster.wait_for_file(file)));

    restore(&cluster, "");
    cluster.up();
    cluster.run(format!("ccancel {later}; touch go"));
    assert_eq!((later.result().as_str(), crun.exit_code()), ("CANCELLED 0:15", 5));
    assert_eq!((known.result().as_str(), known.output().as_str()), ("COMPLETED 0:0", "one\ntwo\n"));
    assert_eq!(known.steps(), ["0 COMPLETED 0:0", "1 COMPLETED 0:0", "batch COMPLETED 0:0"]);
}

#[test]
fn the_restored_queue_can_be_held_so_that_a_finished_job_does_not_run_again() {
    let cluster = Cluster::with("--cpus 1");
    let first = cluster.submit("", UNTIL_GO);
    let second = cluster.submit("", "echo ran >>runs");
    cluster.run("crane store backup backup.db; touch go");
    assert_eq!([first.result(), second.result()], ["COMPLETED 0:0"; 2]);

    assert_says(&restore(&cluster, "--hold"), &["1 pending job is held", "ccontrol release"]);
    cluster.up();
    assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0");
    assert_eq!(
        (second.field("reason").as_str(), cluster.read("runs").as_str()),
        ("JobHeldUser", "ran\n")
    );
    cluster.run(format!("ccontrol requeue {first}"));
    assert_eq!(first.result(), "COMPLETED 0:0");
}

#[test]
fn a_backup_that_is_copied_into_place_is_restored_too() {
    let cluster = Cluster::start();
    let known = cluster.submit("", UNTIL_GO);
    cluster.run("crane store backup backup.db");
    let later = cluster.submit("", UNTIL_GO);
    later.wait_for_state("RUNNING");

    cluster.kill("cranectld");
    cluster.run("rm $DIR/state/crane.db*; cp backup.db $DIR/state/crane.db");
    cluster.up();
    let new = cluster.submit("", "touch go");
    assert_ne!(new.to_string(), later.to_string());
    assert_eq!([known, later, new].map(|job| job.result()), ["COMPLETED 0:0"; 3]);
}

#[test]
fn a_backup_is_not_opened_beside_the_log_of_the_store_that_it_replaced() {
    let cluster = Cluster::start();
    cluster.run("crane store backup backup.db");
    cluster.submit("--hold", "true");
    cluster.kill("cranectld");
    cluster.run("cp backup.db $DIR/state/crane.db");
    assert_refused(&cluster, "cranectld --config $DIR/config.yaml", &["-wal file"]);
    cluster.run("cmp backup.db $DIR/state/crane.db; rm $DIR/state/crane.db-*");
    cluster.up();
}

#[test]
fn a_plain_copy_of_the_store_that_is_out_of_date_ends_no_job() {
    let cluster = Cluster::start();
    let queued = cluster.submit("--hold", &format!("{}; echo queued >>ends", script()));
    cluster.kill("cranectld");
    cluster.run("mkdir copy; cp $DIR/state/crane.db* copy");
    cluster.up();
    cluster.run(format!("ccontrol release {queued}"));
    cluster.submit("", &format!("{}; echo later >>ends", script()));
    wait_for_rows(&cluster, "cat starts | wc -l", &["2"]);

    cluster.kill("cranectld");
    cluster.run("rm $DIR/state/crane.db*; cp copy/* $DIR/state");
    cluster.up();
    wait_for_rows(&cluster, "grep -cm1 'out-of-date copy' $DIR/log/cranectld.log || true", &["1"]);
    let new = cluster.submit("", "true");
    assert_eq!(new.field("state"), "PENDING");
    cluster.run("touch go");
    wait_for_rows(&cluster, "cat ends || true", &["queued", "later"]);
    assert_eq!(new.result(), "COMPLETED 0:0");
}

#[test]
fn jobs_that_need_an_unknown_result_are_held_for_their_owner() {
    let cluster = Cluster::with("--cpus 2");
    let first = cluster.submit("--array=1", UNTIL_GO);
    let dependents = ["afterok", "afternotok", "aftercorr"].map(|kind| {
        let options = format!("--array=1 --kill-on-invalid-dep=yes -d {kind}:{first}");
        cluster.submit(&options, "true")
    });
    let any = cluster.submit(&format!("-d afterany:{first}"), "true");
    first.wait_for_state("RUNNING");
    cluster.run("crane store backup backup.db; touch go");
    assert_eq!(any.result(), "COMPLETED 0:0");

    restore(&cluster, "");
    cluster.up();
    assert_eq!([first.result(), any.result()], ["NODE_FAIL 0:0", "COMPLETED 0:0"]);
    for job in dependents {
        assert_eq!(job.field("reason"), "DependencyResultUnknown");
        assert_says(&cluster.run(format!("crane why {job}")), &["result the store has lost"]);
        cluster.run(format!("ccontrol release {job}"));
        assert_eq!(job.result(), "COMPLETED 0:0");
    }
}

#[test]
fn a_second_restore_of_one_backup_spares_the_jobs_that_followed_the_first() {
    let cluster = Cluster::start();
    let copy_into_place = || {
        cluster.kill("cranectld");
        cluster.run("rm $DIR/state/crane.db*; cp backup.db $DIR/state/crane.db");
        cluster.up();
    };
    cluster.run("crane store backup backup.db");
    copy_into_place();
    // The gap grows by one id in a tenth of a second.
    let job = cluster.submit("", &format!("sleep 0.2; echo >started; {UNTIL_GO}"));
    cluster.wait_for_file("started");
    copy_into_place();
    assert_ne!(cluster.submit("", "touch go").to_string(), job.to_string());
    assert_eq!(job.result(), "COMPLETED 0:0");
}

#[test]
fn a_placeholder_gives_its_node_no_rights() {
    let hosts = Hosts::on_loopback();
    let (head, node) = (hosts.on("head"), hosts.join_node("n1"));
    head.run("crane store backup backup.db");
    let job = head.submit("", UNTIL_GO);
    job.wait_for_state("RUNNING");
    let update = format!("ccontrol update JobId={job} Comment=seen");
    node.run(&update);

    restore(&head, "");
    hosts.start_controller();
    job.wait_for_state("RUNNING");
    assert_refused(&node, &update, &["you have no job on n1"]);
    head.run("touch go");
    assert_eq!(job.result(), "COMPLETED 0:0");
}

#[test]
fn a_host_that_joined_after_the_backup_keeps_its_jobs_until_it_joins_again() {
    let hosts = Hosts::on_loopback();
    let head = hosts.on("head");
    hosts.join_node("n1");
    head.run("crane store backup backup.db");
    let node = hosts.join_node("n2");
    let job = head.submit("-w n2", UNTIL_GO);
    job.wait_for_state("RUNNING");

    restore(&head, "");
    hosts.start_controller();
    wait_for_text(&node, "../n2/log/craned-n2.log", "must join again");
    node.kill("craned-n2");
    node.run(hosts.joining("n2", &head.run("crane token")));
    wait_for_rows(&head, "squeue -h -o '%i %T'", &[&format!("{job} RUNNING")]);
    head.run("touch go");
    assert_eq!(job.result(), "COMPLETED 0:0");
}
