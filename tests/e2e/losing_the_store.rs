//! The controller's SQLite store is missing or empty, although the cluster has had one.

use crate::checks::{assert_refused, assert_says};
use crate::harness::{Cluster, Hosts, wait_until};

const DONE: &str = "COMPLETED 0:0";
const ADVICE: [&str; 3] = ["crane.db", "crane store import", "crane store create"];

#[test]
fn the_controller_refuses_to_start_and_the_jobs_go_on_until_the_store_is_back() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "echo $$ >pid; await go");
    let process = cluster.process("pid");
    cluster.kill("cranectld");
    cluster.run("mv $DIR/state saved");
    for loss in ["true", "mkdir $DIR/state", ": >$DIR/state/crane.db"] {
        cluster.run(loss);
        for command in ["cranectld", "crane up --dir $DIR", "crane down --dir $DIR"] {
            assert_refused(&cluster, command, &ADVICE);
        }
    }
    // A database with no tables is as empty as a file with no bytes.
    let blank = rusqlite::Connection::open(cluster.dir().join("state/crane.db")).unwrap();
    blank.execute_batch("VACUUM").unwrap();
    assert_refused(&cluster, "cranectld", &["it is empty"]);

    cluster.run("rm -r $DIR/state; mv saved $DIR/state");
    cluster.up();
    assert!(process.is_alive());
    cluster.write("go", "\n");
    assert_eq!([job.result(), cluster.submit("", "true").to_string()], [DONE, "2"]);
}

#[test]
fn any_one_file_that_a_cluster_left_is_enough_and_an_admin_may_begin_again() {
    let cluster = Cluster::start();
    cluster.run("crun true");
    cluster.kill("craned-n1");
    cluster.kill("cranectld");
    cluster.run("mv $DIR saved; mkdir $DIR; cp saved/config.yaml $DIR");
    // The first release left all but the first.
    for file in ["has-store", "state/trace.db", "spool/n1/allegiance", "run/cranectld.sock"] {
        cluster.run(format!("mkdir -p $(dirname $DIR/{file}); mv saved/{file} $DIR/{file}"));
        assert_refused(&cluster, "$CRANE cranectld", &["it is missing", file]);
        cluster.run(format!("mv $DIR/{file} saved/{file}"));
    }
    cluster.run("mv saved/has-store $DIR; $CRANE store create; $CRANE up --dir $DIR");
    assert_eq!(cluster.run("crun printenv CRANE_JOB_ID"), "1");
}

#[test]
fn with_the_whole_directory_gone_a_job_that_still_runs_is_enough() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "echo >began; await go");
    cluster.wait_for_file("began");
    cluster.kill("cranectld");
    cluster.run("mv $DIR saved; mkdir $DIR; cp saved/config.yaml $DIR");
    assert_refused(
        &cluster,
        "timeout 20 $CRANE cranectld",
        &["it is missing", "still runs one of its jobs"],
    );
    cluster.run("rm -r $DIR; mv saved $DIR; echo >go");
    cluster.up();
    assert_eq!(job.result(), DONE);
}

#[test]
fn a_controller_with_only_its_ca_left_makes_no_joined_node_end_its_jobs() {
    let hosts = Hosts::on_loopback();
    let (head, _) = (hosts.on("head"), hosts.join_node("n1"));
    let job = head.submit("", "echo >began; await go");
    head.wait_for_file("began");
    head.kill("cranectld");
    head.run("mv $DIR/state saved");
    assert_refused(&head, "$CRANE init --dir $DIR", &ADVICE);
    head.run("test ! -e $DIR/state/authority.pem; rm -r $DIR/run $DIR/has-store");
    head.run("mkdir -p $DIR/state; cp saved/authority.pem $DIR/state");
    assert_says(&head.refuse("$CRANE cranectld"), &["it is missing", "authority.pem"]);

    head.run("rm -r $DIR/state; mv saved $DIR/state; echo >go");
    hosts.start_controller();
    assert_eq!(job.result(), DONE);
}

#[test]
fn a_cluster_that_has_never_had_a_store_begins_by_itself_even_if_its_node_starts_first() {
    let cluster = Cluster::start();
    cluster.run("mkdir new; cp $DIR/config.yaml new");
    let _node = cluster.spawn("craned -C new/config.yaml --node n1");
    wait_until("the node", || cluster.read("background.out").contains("cannot reach"));
    let _controller = cluster.spawn("cranectld --config new/config.yaml");
    wait_until("the controller", || cluster.path("new/run/cranectld.sock").exists());
    assert_eq!(cluster.run("CRANE_CONF=$PWD/new/config.yaml crun echo ran"), "ran");
}
