//! Commits that the store refuses, here because of a trigger that the test adds to it.

use crate::harness::{Cluster, assert_has, wait_until};

const REFUSE_WRITES: &str = "
    CREATE TRIGGER no_insert BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'out of order'); END;
    CREATE TRIGGER no_update BEFORE UPDATE ON jobs BEGIN SELECT RAISE(ABORT, 'out of order'); END;";
const ALLOW_WRITES: &str = "DROP TRIGGER no_insert; DROP TRIGGER no_update;";

#[test]
fn a_failed_commit_refuses_its_request_and_keeps_nodes_connected_and_their_results() {
    let cluster = Cluster::with("--cpus 1");
    let store = rusqlite::Connection::open(cluster.dir().join("state/crane.db")).unwrap();
    let logged = |text: &str| cluster.run("cat \"$DIR\"/log/cranectld.log").matches(text).count();
    let running = cluster.submit("", "echo $PPID >supervisor; await go; exit 3");
    let queued = cluster.submit("", "echo ran >>runs");
    let supervisor = cluster.process("supervisor");
    let (connections, starts) = (logged("connected"), logged("starting"));

    store.execute_batch(REFUSE_WRITES).unwrap();
    for line in ["cbatch --wrap 'echo refused >>runs'".to_owned(), format!("ccancel {queued}")] {
        assert_has(&cluster.refuse(line), "store failed: out of order");
    }
    cluster.write("go", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    let failures = logged("cannot commit");
    wait_until("the result to be tried again", || logged("cannot commit") >= failures + 2);
    assert_eq!([running.field("state"), queued.field("state")], ["RUNNING", "PENDING"]);
    assert_eq!(cluster.node_state("n1"), "alloc");
    assert_eq!(cluster.read("runs"), "");

    store.execute_batch(ALLOW_WRITES).unwrap();
    assert_eq!([running.result(), queued.result()], ["FAILED 3:0", "COMPLETED 0:0"]);
    assert_eq!(cluster.submit("", "true").to_string(), "3");
    assert_eq!(cluster.read("runs"), "ran\n");
    assert_eq!((logged("connected"), logged("starting")), (connections, starts));
}
