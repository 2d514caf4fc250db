//! `crane store backup` and `import`.

use crate::checks::assert_refused;
use crate::harness::{Cluster, assert_has, wait_until};

#[test]
fn a_restored_backup_has_its_jobs_and_a_reused_id_adopts_no_later_step() {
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
    wait_until("the later job's process to end", || !process.is_alive());
    assert_eq!(cluster.job(1).result(), "FAILED 3:0");
    let reused = cluster.submit("", "exit 4");
    assert_eq!((reused.to_string(), reused.result()), (later.to_string(), "FAILED 4:0".into()));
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
