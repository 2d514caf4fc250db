//! `crane store backup` and `import`.

use crate::checks::assert_refused;
use crate::harness::{Cluster, assert_has};

#[test]
fn a_restored_backup_has_its_jobs_and_reuses_no_id() {
    let cluster = Cluster::start();
    assert_eq!(cluster.submit("", "exit 3").result(), "FAILED 3:0");
    let held = cluster.submit("--hold", "echo ran");
    assert_has(&cluster.attempt("crane store backup backup.db").err, "copied 2 jobs");
    assert_eq!(cluster.run("stat -c %a backup.db*"), "600");
    let later = cluster.submit("", "echo $$ >later; exec sleep 600");
    let process = cluster.process("later");

    cluster.kill("cranectld");
    cluster.run("mv $DIR/state old; ! crane store import $DIR/config.yaml && test ! -e $DIR/state");
    cluster.run("crane store import backup.db");
    cluster.up();
    assert_eq!(cluster.job(1).result(), "FAILED 3:0");
    let new = cluster.submit("", "exit 4");
    assert_eq!((new.result().as_str(), later.field("state").as_str()), ("FAILED 4:0", "RUNNING"));
    assert!(process.is_alive());
    cluster.run(format!("ccontrol release {held}"));
    assert_eq!((held.result().as_str(), held.output().as_str()), ("COMPLETED 0:0", "ran\n"));
}

#[test]
fn neither_command_overwrites_anything() {
    let cluster = Cluster::start();
    let job = cluster.submit("--hold", "true");
    cluster.run("crane store backup backup.db; echo words >text; touch empty");
    assert_refused(&cluster, "crane store backup text", &["text exists"]);
    assert_refused(&cluster, "crane store backup no/such", &["cannot write beside"]);
    assert_refused(&cluster, "crane store import backup.db", &["stop cranectld first"]);
    cluster.kill("cranectld");
    for (file, why) in [
        ("backup.db", "only an empty store"),
        ("text", "not a database"),
        ("empty", "not a store"),
        ("missing", "No such file"),
    ] {
        assert_refused(&cluster, &format!("crane store import {file}"), &[file, why]);
    }
    cluster.up();
    assert_eq!(
        (job.field("state").as_str(), cluster.read("text").as_str()),
        ("PENDING", "words\n")
    );
}
