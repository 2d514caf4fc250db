//! Rows of the store are damaged while the controller is stopped. `crane store check` finds them.

use nix::sys::signal::Signal;

use crate::checks::{assert_refused, assert_says, sorted, wait_for_rows};
use crate::harness::{Cluster, Postgres, assert_has, wait_until};

const DONE: &str = "COMPLETED 0:0";

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(&super::Site::start(None)) })*
        }
        mod on_postgresql {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() {
                super::$test(&super::Site::start(Some(super::Postgres::start())))
            })*
        }
    };
}

on_both![
    a_damaged_or_missing_script_or_environment_fails_only_its_job,
    a_finished_job_with_a_damaged_record_is_named_and_still_listed,
    an_unfinished_job_with_a_damaged_record_fails_and_its_dependents_learn_of_it,
    a_running_job_survives_the_loss_of_its_steps_record,
    a_damaged_condition_of_a_long_dependency_starts_no_job_early,
    damage_in_any_other_table_stops_nothing,
];

struct Site {
    cluster: Cluster,
    database: Option<Postgres>,
}

impl Site {
    fn start(database: Option<Postgres>) -> Self {
        let setting = database.as_ref().map(|it| format!("--set 'Database={}'", it.url()));
        Self {
            cluster: Cluster::with(&format!("--cpus 4 {}", setting.unwrap_or_default())),
            database,
        }
    }

    /// In the statements, `JUNK` stands for bytes that are no record.
    fn edit(&self, statements: &str) {
        let Some(database) = &self.database else {
            let store = rusqlite::Connection::open(self.cluster.dir().join("state/crane.db"));
            return store.unwrap().execute_batch(&statements.replace("JUNK", "x'ff'")).unwrap();
        };
        database.ask(&statements.replace("JUNK", r"'\xff'"));
    }

    /// Edits the store of a stopped controller, and returns what `crane store check` then lists.
    fn damage(&self, statements: &str) -> String {
        assert_has(&self.cluster.attempt("crane store check").err, "found no damage");
        self.restart_after(|| self.edit(statements))
    }

    fn restart_after(&self, change: impl FnOnce()) -> String {
        self.cluster.signal("cranectld", Signal::SIGTERM);
        wait_until("the controller to stop", || self.cluster.pid("cranectld").is_none());
        change();
        let checked = self.cluster.attempt("crane store check");
        assert_eq!(checked.code, 1, "{checked:?}");
        self.cluster.up();
        checked.out
    }

    /// The condition that a script or an environment contains `word`.
    fn containing(&self, word: &str) -> String {
        match self.database {
            Some(_) => format!("position('{word}' IN contents) > 0"),
            None => format!("instr(contents, CAST('{word}' AS BLOB))"),
        }
    }

    fn log(&self) -> String {
        self.cluster.run("cat $DIR/log/cranectld.log")
    }
}

fn a_damaged_or_missing_script_or_environment_fails_only_its_job(site: &Site) {
    let cluster = &site.cluster;
    let submit = |word| cluster.submit("--hold", &format!("echo {word}"));
    let [damaged, missing, intact] = ["first", "second", "third"].map(submit);
    let exported = cluster.submit("--hold --export=WORD=fourth", "true");
    let [first, second, fourth] = ["first", "second", "fourth"].map(|word| site.containing(word));
    let found = site.damage(&format!(
        "UPDATE payloads SET contents = JUNK WHERE {first} OR {fourth}; DELETE FROM payloads WHERE {second}"
    ));
    let expected = [
        "job 1: the stored script is damaged",
        "job 2: the stored script is missing",
        "job 4: the stored environment is damaged",
    ];
    assert_eq!(sorted(&found), expected);

    cluster.run("ccontrol release 1,2,3,4");
    for (job, message) in [damaged, missing, exported].iter().zip(expected) {
        assert_eq!([job.result(), job.field("detail")], ["FAILED 1:0", message]);
        assert_has(&site.log(), message);
    }
    assert_eq!([intact.result(), intact.output()], [DONE, "third\n"]);
    assert_eq!(cluster.node_state("n1"), "idle");
    // A later job with the same script does not inherit the damage.
    let again = cluster.submit("", "echo first");
    assert_eq!([again.result(), again.output()], [DONE, "first\n"]);
}

fn a_finished_job_with_a_damaged_record_is_named_and_still_listed(site: &Site) {
    let cluster = &site.cluster;
    for script in ["true", "true", "false", "true", "true"] {
        cluster.submit("", script).result();
    }
    let found = site.damage(
        "UPDATE jobs SET record = JUNK WHERE id = 2;
        UPDATE jobs SET record = (SELECT record FROM jobs WHERE id = 1) WHERE id = 3;
        UPDATE steps SET record = JUNK WHERE job = 4; UPDATE events SET record = JUNK WHERE job = 5",
    );
    let named = ["of job 2 is damaged", "of job 3 is damaged", "a step of job 4 is damaged"];
    assert_says(&found, &[&named[..], &["an event of job 5 is damaged"]].concat());

    let listed = cluster.attempt("sacct -nP -o JobID,State | grep -v batch");
    assert_eq!(listed.out, "1|COMPLETED\n2|COMPLETED\n3|FAILED\n4|COMPLETED\n5|COMPLETED\n");
    assert_says(&listed.err, &named);
    assert_has(&cluster.attempt("ccontrol --json show job 5").err, "an event of job 5");
    cluster.run("for id in 2 3 4 5; do scontrol show job $id && crane why $id && crane trace $id || exit; done");
    assert_eq!(site.log().matches("record of job 2 is damaged").count(), 1);
    assert_eq!(cluster.submit("-d afterok:2,afternotok:3", "true").result(), DONE);
    assert_has(&cluster.refuse("scontrol requeue 3"), "cannot be requeued");

    let copied = cluster.attempt("crane store backup backup.db");
    assert_eq!(copied.code, 0);
    assert_says(&copied.err, &[&named[..], &["copied 6 jobs"]].concat());
    assert_says(&cluster.attempt("crane store check backup.db").out, &named);
}

fn an_unfinished_job_with_a_damaged_record_fails_and_its_dependents_learn_of_it(site: &Site) {
    let cluster = &site.cluster;
    let pending = cluster.submit("--hold", "echo >ran");
    let running = cluster.submit("", "echo $$ >lost; exec sleep 600");
    let array = cluster.submit("--hold --array=1-3", "echo >ran");
    let other = cluster.submit("", "echo >began; await go");
    let if_ok = ["1", "3"].map(|id| cluster.submit(&format!("-d afterok:{id}"), "echo >ran"));
    let if_not_ok = cluster.submit("-d afternotok:1:2:3", "true");
    let process = cluster.process("lost");
    cluster.wait_for_file("began");
    wait_until("the controller to hear", || other.show()["events"].to_string().contains("Started"));

    assert_has(&cluster.attempt("crane store check").err, "found no damage");
    let found = site.restart_after(|| site.edit("UPDATE jobs SET record = JUNK WHERE id <= 3"));
    for job in [pending, running, array] {
        let message = format!("the stored record of job {job} is damaged");
        assert_eq!(job.result(), "FAILED 1:0");
        [&job.field("detail"), &found, &site.log()].iter().for_each(|it| assert_has(it, &message));
    }
    wait_until("the lost job's process to end", || !process.is_alive());
    assert_eq!(if_not_ok.result(), DONE);
    if_ok.iter().for_each(|job| job.wait_for_reason("DependencyNeverSatisfied"));

    // The damaged bytes are kept, and a record that the controller has in memory is written again.
    assert_eq!(sorted(&site.restart_after(|| ())), sorted(&found));
    site.edit(&format!("UPDATE jobs SET record = JUNK WHERE id IN ({other}, {})", if_ok[0]));
    wait_for_rows(cluster, "squeue -h -o '%i %t'", &["4 R", "5 PD", "6 PD"]);
    cluster.run(format!("scontrol show job {other} && crane why {other}; echo >go"));
    assert_eq!([other.result(), cluster.read("ran")], [DONE, ""]);
}

fn a_running_job_survives_the_loss_of_its_steps_record(site: &Site) {
    let cluster = &site.cluster;
    let jobs = [1, 2]
        .map(|n| cluster.submit("", &format!("echo >>began{n}; await go; crun true; exit 3")));
    ["began1", "began2"].iter().for_each(|file| drop(cluster.wait_for_file(file)));
    let found = site
        .damage("UPDATE steps SET record = JUNK WHERE job = 1; DELETE FROM steps WHERE job = 2");
    assert_says(&found, &["a step of job 1 is damaged", "a step of job 2 is missing"]);
    cluster.write("go", "\n");
    assert_eq!(jobs.map(|job| job.result()), ["FAILED 3:0"; 2]);
    assert_eq!(cluster.run("cat began1 began2 | wc -l; crane store check"), "2");
}

fn a_damaged_condition_of_a_long_dependency_starts_no_job_early(site: &Site) {
    let cluster = &site.cluster;
    cluster.run("cbatch --hold --array=1-70 --wrap true");
    let waiting = cluster.submit("-d afterok:$(seq -s: -f 1_%g 70)", "true");
    cluster.run("ccontrol release 1_1");
    wait_for_rows(cluster, "sacct -XnP -o State -j 1_1", &["COMPLETED"]);
    assert_has(&site.damage("UPDATE conditions SET record = JUNK"), "job 2 is damaged");
    waiting.wait_for_reason("DependencyNeverSatisfied");
}

fn damage_in_any_other_table_stops_nothing(site: &Site) {
    let cluster = &site.cluster;
    assert_eq!(cluster.submit("", "true").result(), DONE);
    let held = cluster.submit("--hold", "true");
    cluster
        .run("ccontrol create ReservationName=r Nodes=n1 Users=0 StartTime=now+9days Duration=1");
    let found = site.damage(
        "UPDATE reservations SET record = JUNK; UPDATE nodes SET record = JUNK;
        UPDATE submissions SET record = JUNK; INSERT INTO usage VALUES (-1, JUNK, 1, 0);
        INSERT INTO members VALUES ('n9', JUNK); INSERT INTO invitations VALUES (JUNK);
        DELETE FROM counters",
    );
    let named =
        ["reservation r is", "node n1 is", "host n9 is", "a join token", "past use", "counter"];
    assert_says(&found, &[&named[..], &["a request's key"]].concat());
    assert_says(&site.log(), &named);
    cluster.run(format!("ccontrol release {held}"));
    let next = cluster.submit("", "true");
    assert_eq!([held.result(), next.result(), next.to_string()], [DONE, DONE, "3"]);
}

#[test]
fn a_backup_with_damaged_records_can_be_restored() {
    let Site { cluster, .. } = &Site::start(None);
    let [lost, intact] = [(); 2].map(|()| cluster.submit("--hold", "true"));
    let running = cluster.submit("", "echo >began; await go");
    cluster.wait_for_file("began");
    cluster.run("crane store backup backup.db");
    let backup = rusqlite::Connection::open(cluster.path("backup.db")).unwrap();
    let damage = "UPDATE jobs SET record = x'ff' WHERE id = 1; UPDATE nodes SET record = x'ff';
        UPDATE steps SET record = x'ff'; UPDATE events SET record = x'ff'; DELETE FROM counters";
    backup.execute_batch(damage).unwrap();
    cluster.kill("cranectld");
    cluster.run("rm $DIR/state/crane.db*; crane store import backup.db");
    cluster.up();
    cluster.run(format!("ccontrol release {intact}; echo >go"));
    assert_eq!([lost.result(), intact.result(), running.result()], ["FAILED 1:0", DONE, DONE]);
}

#[test]
fn a_damaged_trace_record_costs_only_itself() {
    let cluster = Cluster::start();
    cluster.run("crun true; crun true; crane trace 2");
    let traces = rusqlite::Connection::open(cluster.dir().join("state/trace.db")).unwrap();
    traces.execute_batch("UPDATE records SET record = x'ff' WHERE position = 1").unwrap();
    cluster.run("crane trace 1");
    assert_has(&cluster.run("crane trace 2 --format json"), "ctld.dispatch");
}

#[test]
fn a_file_with_damaged_pages_is_reported_and_not_replaced() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "echo >began; await go");
    cluster.wait_for_file("began");
    cluster.kill("cranectld");
    let store = rusqlite::Connection::open(cluster.dir().join("state/crane.db")).unwrap();
    let sql =
        "SELECT rootpage - 1, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'jobs'";
    let (page, size): (i64, i64) = store.query_row(sql, [], |row| row.try_into()).unwrap();
    drop(store);
    cluster.run(format!(
        "cp $DIR/state/crane.db good.db
        yes | dd of=$DIR/state/crane.db bs={size} seek={page} count=1 conv=notrunc iflag=fullblock"
    ));
    let checked = cluster.attempt("crane store check");
    assert!(checked.code == 1 && !checked.out.is_empty(), "{checked:?}");
    assert_refused(&cluster, "crane up --dir $DIR", &["malformed", "crane store check"]);

    cluster.run("rm $DIR/state/crane.db*; cp good.db $DIR/state/crane.db; echo >go");
    cluster.up();
    assert_eq!(job.result(), DONE);
}
