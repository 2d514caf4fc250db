//! The SQLite store is on a network file system.

use crate::harness::{Cluster, assert_has};

const DONE: &str = "COMPLETED 0:0";

#[test]
fn the_controller_warns_and_uses_no_write_ahead_log_for_as_long_as_the_store_is_there() {
    let cluster = Cluster::start();
    let files = || cluster.run("crane trace 1 >/dev/null; cd $DIR/state; echo *");
    let held = cluster.submit("--hold", "true");
    assert!(!cluster.run("cat $DIR/log/cranectld.log").contains("network"));
    cluster.write("nfs.c", include_str!("../harness/network_fs.c"));
    cluster.run("cc -Wall -Wextra -Werror -shared -fPIC -o nfs.so nfs.c");

    cluster.kill("cranectld");
    cluster.run("LD_PRELOAD=$PWD/nfs.so crane up --dir $DIR");
    assert_has(&cluster.run("cat $DIR/log/cranectld.log"), "on a network file system (NFS)");
    cluster.run(format!(
        "ccontrol release {held}
        for n in {{1..4}}; do sacct >/dev/null & cbatch --wait --array=1-5 --wrap true || exit; done
        LD_PRELOAD=$PWD/nfs.so crane store backup backup.db"
    ));
    assert_eq!(files(), "crane.db crane.db-journal trace.db trace.db-journal");

    cluster.kill("cranectld");
    cluster.up();
    assert_eq!(held.result(), DONE);
    assert_eq!(cluster.run("sacct -Xn | grep -c COMPLETED"), "21");
    assert_has(&files(), "crane.db-wal");
}
