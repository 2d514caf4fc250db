//! Two controllers on one PostgreSQL, and what becomes of jobs when the leader fails.

use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Instant;

use nix::sys::signal::Signal;

use crate::harness::{Cluster, Hosts, LONG_LIMIT, Postgres, assert_has, free_address, wait_until};

const DONE: &str = "COMPLETED 0:0";

/// A cluster that began on SQLite, and has since been given a standby as the manual says.
struct Pair {
    head: Cluster,
    spare: Cluster,
    node: Cluster,
    login: Cluster,
    hosts: Hosts,
    database: Postgres,
}

impl Pair {
    fn start() -> Self {
        Self::start_after(|_| {})
    }

    fn start_after(on_sqlite: impl FnOnce(&Cluster)) -> Self {
        let (database, hosts) = (Postgres::start(), Hosts::on_loopback());
        let (node, login) = (hosts.join_node("n1"), hosts.join_login("login"));
        let (head, spare) = (hosts.on("head"), hosts.on("head2"));
        hosts.configure("Nodes: {name: n1, cpu: 8}");
        on_sqlite(&head);
        head.kill("cranectld");
        head.run(format!(
            "sed -i \"s/^ControllerAddress: \\(.*\\)/ControllerAddress: [\\1, '{}']/\" $CONFIG
            echo 'Database: {}' >>$CONFIG
            ! crane store create && crane store import && crane init --dir $DIR",
            free_address(),
            database.url()
        ));
        spare.run(
            "mkdir -p $DIR/state && cp ../head/config.yaml $DIR && cp ../head/state/authority.pem $DIR/state
            $CRANE init --dir $DIR",
        );
        for host in [&node, &login] {
            wait_until("a host to hear of the standby", || {
                host.dir().join("state/controllers").exists()
            });
        }
        Self { head, spare, node, login, hosts, database }
    }

    fn epoch(&self) -> u32 {
        self.database.ask("SELECT epoch FROM cluster").parse().unwrap()
    }
}

fn wait_until_standing_by(controller: &Cluster) {
    wait_until("a controller to stand by", || {
        controller.run("tail -n 1 $DIR/log/cranectld.log").ends_with("standing by")
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_standby_takes_over_within_ten_seconds_of_a_kill_with_nothing_lost() {
    let pair = Pair::start_after(|head| {
        assert_eq!(head.submit("", "exit 3").result(), "FAILED 3:0");
        head.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), "exec recorder script");
        head.wait_until_ready(&["script"]);
    });
    let Pair { head, spare, login, .. } = &pair;
    let (old, running) = (spare.job(1), spare.job(2));
    let held = spare.submit("--hold", "echo ran");
    let waiting = head.spawn("cbatch --wait --wrap 'await go; exit 4'");
    let interactive = spare.spawn("crun sh -c 'echo >began; await go; exit 5'");
    head.wait_for_file("began");
    wait_until("four jobs", || head.run("cqueue -N").lines().count() == 4);

    let epoch = pair.epoch();
    head.kill("cranectld");
    let killed = Instant::now();
    wait_until("a takeover", || pair.epoch() > epoch);
    spare.run("cinfo");
    println!("the standby served {:.1?} after the kill", killed.elapsed());
    assert!(killed.elapsed().as_secs() < 10);

    assert_eq!(login.run("cqueue -N | wc -l"), "4");
    assert_eq!(old.result(), "FAILED 3:0");
    running.warn_now();
    head.recording("script").wait_for_signals(["USR1"]);
    assert_has(&spare.run("crane trace 4 --format json"), "ctld.dispatch");

    // The old leader comes back as the standby, and serves its own host's commands.
    pair.hosts.start_controller();
    head.run(format!("ccontrol release {held}"));
    head.write("go", "\n");
    assert_eq!((waiting.exit_code(), interactive.exit_code()), (4, 5));
    assert_eq!((held.result().as_str(), held.output().as_str()), (DONE, "ran\n"));
    assert_eq!(pair.epoch(), epoch + 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_leader_stopped_between_a_commit_and_the_send_wakes_to_start_nothing_and_commit_nothing() {
    let pair = Pair::start();
    let Pair { head, spare, database, .. } = &pair;
    head.wait_for_node("n1", "idle");
    let job = spare.submit("--hold", "echo >>starts; await go");

    // The commit that launches it waits for a lock of ours, and goes through once the leader is stopped.
    database.ask(
        "CREATE FUNCTION wait_for_lock() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait_for_lock AFTER INSERT ON steps INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait_for_lock()",
    );
    let locks = |granted: bool| {
        let sql = format!("SELECT count(*) FROM pg_locks WHERE objid = 7 AND granted = {granted}");
        wait_until("the lock", || database.ask(&sql) == "1");
    };
    let mut holder = database.psql().stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "SELECT pg_advisory_lock(7);").unwrap();
    locks(true);
    let release = spare.spawn(format!("ccontrol release {job}"));
    locks(false);
    let (epoch, pid) = (pair.epoch(), head.pid("cranectld"));
    head.signal("cranectld", Signal::SIGSTOP);
    holder.wait().unwrap();
    wait_until("the commit", || database.ask("SELECT count(*) FROM steps") == "1");
    assert_eq!(head.read("starts"), "");
    // This waits in the stopped leader's socket.
    let late = head.spawn("cbatch --wrap 'echo >>late'");

    head.wait_for_file("starts");
    assert_eq!((release.exit_code(), pair.epoch()), (0, epoch + 1));
    head.signal("cranectld", Signal::SIGCONT);
    wait_until_standing_by(head);
    assert_eq!(late.exit_code(), 0);
    head.write("go", "\n");
    assert_eq!([job.result(), head.job(2).result()], [DONE, DONE]);
    assert_eq!([head.read("starts"), head.read("late")], ["\n", "\n"]);
    assert_eq!(head.run("cacct -X -N | wc -l"), "2");
    assert_eq!((pair.epoch(), head.pid("cranectld")), (epoch + 1, pid));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_restarts_finds_the_standby_and_a_leader_that_is_told_to_stop_hands_over() {
    let pair = Pair::start();
    let Pair { head, spare, node, hosts, .. } = &pair;
    node.kill("craned-n1");
    head.signal("cranectld", Signal::SIGTERM);
    wait_until("it to stop", || head.pid("cranectld").is_none());
    hosts.join_node("n1");
    assert_eq!(spare.run("crun echo ran"), "ran");
    assert_has(&node.run("ccontrol ping"), "is UP");
    hosts.start_controller();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_of_the_database_loses_nothing_and_makes_nothing_twice() {
    let mut database = Postgres::start();
    let cluster = Cluster::with(&format!("--set 'Database={}'", database.url()));
    let script =
        "for n in {1..30}; do cbatch --parsable --wrap \"echo $n >>starts\" >>ids || exit; done";
    let submitter = cluster.spawn(format!("env CRANE_RETRY_TIME=1m bash -c '{script}'"));
    wait_until("some jobs", || cluster.read("ids").lines().count() >= 5);
    database.start_again(&[]);
    assert_eq!(submitter.exit_code(), 0);
    wait_until("the jobs to end", || cluster.run("cqueue -N").is_empty());
    let all = cluster.run("seq 30");
    assert_eq!([cluster.run("cat ids"), cluster.run("sort -n starts")], [&all[..], &all[..]]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_controller_refuses_a_database_that_would_lose_the_cluster_and_never_shows_its_password() {
    let Pair { head, spare, database, hosts, .. } = &Pair::start();
    let refusal = |controller: &Cluster, change: &str| {
        let said = controller.refuse(format!(
            "sed '{change}' $CONFIG >$DIR/other.yaml; cranectld -C $DIR/other.yaml"
        ));
        assert!(!said.contains("cret"), "{said}");
        said
    };
    spare.kill("cranectld");
    assert_has(&refusal(spare, "s/3Acret/3Acretly/"), "password authentication failed");
    assert_has(&refusal(spare, "s/:se%3Acret//"), "password missing");
    assert_has(&refusal(spare, "/^Database/d"), "several controllers need a Database");

    head.kill("cranectld");
    let alone = r"/^Database/d; s/\[\([^,]*\),.*\]/\1/";
    assert_has(&refusal(head, alone), "it has moved to PostgreSQL");
    assert_has(&head.refuse("crane store create"), "it has been used");
    database.ask("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    assert_has(&refusal(spare, ""), "it is empty");
    assert_has(&head.refuse("crane store import"), "No such file");
    head.run("crane store create");
    hosts.start_controller();
    assert_has(&spare.refuse("rm $DIR/state/authority.pem; crane init --dir $DIR"), "copy ");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_that_could_not_lead_fails_at_its_start() {
    let Pair { spare, database, .. } = &Pair::start();
    spare.kill("cranectld");
    let own = spare.run(r#"sed -n "s/^ControllerAddress.*'\(.*\)'.*/\1/p" $CONFIG"#);
    let taken = TcpListener::bind(own).unwrap();
    assert_has(&spare.refuse("$CRANE cranectld"), "could not lead: cannot listen at");
    drop(taken);
    database.ask("REVOKE DELETE ON members FROM crane");
    assert_has(&spare.refuse("$CRANE cranectld"), "DELETE on these tables: members");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_warns_of_a_metrics_address_that_it_cannot_use_and_takes_over_all_the_same() {
    let Pair { head, spare, hosts, .. } = &Pair::start();
    spare.kill("cranectld");
    let taken = TcpListener::bind(free_address()).unwrap();
    let address = taken.local_addr().unwrap();
    spare.run(format!("echo 'MetricsAddress: {address}' >>$CONFIG; $CRANE init --dir $DIR"));
    assert_has(&spare.run("cat $DIR/log/cranectld.log"), "MetricsAddress: cannot listen");
    head.signal("cranectld", Signal::SIGTERM);
    wait_until("it to stop", || head.pid("cranectld").is_none());
    assert_eq!(spare.run("crun echo ran"), "ran");
    hosts.start_controller();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn connections_that_the_database_closes_one_by_one_fail_no_command() {
    let database = Postgres::start();
    let cluster = Cluster::with(&format!("--set 'Database={}'", database.url()));
    assert_eq!(cluster.submit("", "true").result(), DONE);
    // All but the one that renews the lease.
    database.ask(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE application_name = 'cranectld' AND query NOT LIKE '%lease_until%'",
    );
    assert_eq!(cluster.run("cacct -X -N | wc -l"), "1");
    assert_eq!(cluster.submit("", "true").result(), DONE);
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn sslmode_require_checks_the_servers_certificate_and_the_password_may_be_in_the_environment() {
    let (mut database, cluster, at) = (Postgres::start(), Cluster::start(), free_address());
    cluster.run(format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key.pem -out db.pem \
            -addext subjectAltName=IP:{} -addext basicConstraints=CA:FALSE 2>&1
        ((EUID)) || chown postgres key.pem; chmod 644 db.pem
        mkdir other; cp $DIR/config.yaml other
        echo 'Database: postgresql://crane@{}/crane?sslmode=verify-full' >>other/config.yaml
        crane store backup backup.db",
        at.ip(),
        at.ip()
    ));
    let [key, certificate] = ["key.pem", "db.pem"].map(|name| cluster.path(name));
    database.start_again(&[
        "ssl=on",
        &format!("listen_addresses={}", at.ip()),
        &format!("ssl_key_file={}", key.display()),
        &format!("ssl_cert_file={}", certificate.display()),
    ]);
    let import = "PGPASSWORD=se:cret crane store -C other/config.yaml import backup.db";
    assert_has(&cluster.refuse(import), "certificate");
    cluster.run(format!("SSL_CERT_FILE=db.pem {import}"));
}
