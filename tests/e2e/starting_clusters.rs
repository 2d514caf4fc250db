//! `crane local`, `up`, `env`, `down` and `links`, and the example that the README runs.

use std::fs;

use nix::sys::signal::Signal;

use crate::checks::{assert_refused, assert_says, is_running, wait_for_text};
use crate::harness::{Cluster, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../etc/examples/checkpoint.sh");

/// Leaves a job running, and lists in `pids` its process, its supervisor and the daemons.
const LEAVE_A_JOB: &str = r#"
    cbatch -Q --wrap 'echo $$ $PPID >job.new; mv job.new job; exec sleep 600'
    until [ -e job ]; do sleep 0.05; done
    for file in job "${CRANE_CONF%/*}"/run/*.pid; do echo $(cat "$file"); done >pids
    echo started
"#;

#[track_caller]
fn assert_all_ended(cluster: &Cluster) {
    let pids = cluster.read("pids");
    assert_eq!(pids.split_whitespace().count(), 4, "{pids}");
    wait_until("every process to end", || !pids.split_whitespace().any(is_running));
}

/// Runs `body` with another cluster up, which is stopped whatever happens.
#[track_caller]
fn with_second_cluster(cluster: &Cluster, place: &str, body: &str) -> String {
    cluster.run(format!(
        "set -e; unset CRANE_CONF; PATH=/usr/bin:/bin; place=({place})
         trap '\"$CRANE\" down \"${{place[@]}}\"' EXIT
         \"$CRANE\" up \"${{place[@]}}\" 2>up.err
         {body}"
    ))
}

#[test]
fn local_passes_on_the_streams_and_the_exit_code() {
    let cluster = Cluster::start();
    let ran = cluster.attempt("echo in | crane local --nodes 2 -- crun -Q -N2 cat");
    assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (0, "in\nin\n", ""));
    assert_eq!(cluster.attempt("crane local -- cbatch -W --wrap 'exit 7'").code, 7);
    assert_eq!(cluster.attempt("crane local -- sh -c 'kill -KILL $$'").code, 137);
    let ran = cluster.attempt("crane local -- no-such-program");
    assert_eq!(ran.code, 127);
    assert_says(&ran.err, &["cannot run no-such-program"]);
    assert_eq!(cluster.run("cacct --json"), "[]", "it used the cluster in CRANE_CONF");
}

#[test]
fn local_leaves_no_file_and_no_process() {
    let cluster = Cluster::start();
    cluster.write("leave.sh", LEAVE_A_JOB);
    cluster.run("mkdir tmp; TMPDIR=$PWD/tmp crane local -- bash leave.sh");
    assert_eq!(cluster.run("ls -A tmp"), "");
    assert_all_ended(&cluster);
}

#[test]
fn local_cleans_up_when_it_is_terminated() {
    let cluster = Cluster::start();
    cluster.write("leave.sh", format!("{LEAVE_A_JOB}exec sleep 600"));
    cluster.run("mkdir tmp");
    let line = "env TMPDIR=$PWD/tmp crane local -- bash leave.sh";
    let local = cluster.spawn_named("local", line);
    wait_for_text(&cluster, "local.out", "started");
    local.signal(Signal::SIGTERM);
    assert_eq!(local.exit_code(), 143);
    assert_eq!(cluster.run("ls -A tmp"), "");
    assert_all_ended(&cluster);
}

#[test]
fn local_under_nohup_lets_its_command_ignore_sighup() {
    let line = "nohup crane local -- sh -c 'kill -HUP $$; echo survived'";
    assert_eq!(Cluster::start().run(line), "survived");
}

#[test]
fn local_works_inside_another_clusters_job() {
    let cluster = Cluster::start();
    assert_eq!(cluster.run("crun crane local --cpus 2 -- crun -n2 echo inner"), "inner\ninner");
}

#[test]
fn the_example_is_warned_saves_and_carries_on_when_run_again() {
    let cluster = Cluster::start();
    let line = format!("crane local -- cbatch --wait --follow '{EXAMPLE}'");
    assert_says(&cluster.run(&line), &["warned that the time limit is near", "saved "]);
    let reached =
        || -> u64 { cluster.read("primes.checkpoint").split(' ').next().unwrap().parse().unwrap() };
    let first = reached();
    assert_says(&cluster.run(&line), &[&format!("carrying on from {first}\n"), "saved "]);
    assert!(reached() > first);
}

#[test]
fn up_starts_only_what_is_missing_and_keeps_the_settings() {
    let cluster = Cluster::with("--nodes 2 --cpus 3");
    let pids = || ["cranectld", "craned-n1", "craned-n2"].map(|name| cluster.pid(name).unwrap());
    let before = pids();
    cluster.up();
    cluster.run("crane up --dir \"$DIR\" --set KillWait=2 --nodes 2 --cpus 3");
    assert_eq!(pids(), before);
    cluster.kill("craned-n2");
    cluster.up();
    assert_eq!(pids()[..2], before[..2]);
    assert_eq!(cluster.run("cinfo -N -o '%s %l %n'"), "idle n[1-2] 2");
    assert_refused(
        &cluster,
        "crane up --dir \"$DIR\" --nodes 3",
        &["other settings", "crane down"],
    );
}

#[test]
fn several_ups_at_once_make_one_cluster() {
    let cluster = Cluster::start();
    let output = cluster.run(
        "trap 'crane down --dir new' EXIT
         for _ in 1 2 3 4; do { crane up --dir new 2>&1 || echo failed; } & done; wait
         crun -C new/config.yaml echo works",
    );
    assert!(!output.contains("failed") && output.ends_with("works"), "{output}");
}

#[test]
fn a_directory_with_a_very_long_name_works() {
    let place = format!("--dir {}", "d".repeat(200));
    let body = r#"eval "$("$CRANE" env "${place[@]}")"; cbatch -Q --follow --wrap 'crun echo far'"#;
    assert_eq!(with_second_cluster(&Cluster::start(), &place, body), "far");
}

#[test]
fn the_advice_from_up_works_for_a_directory_with_spaces_and_quotes() {
    let place = r#"--dir "it's a \"\$place\" ü\\""#;
    let body = r#"crane() { "$CRANE" "$@"; }; advice=$(<up.err); eval "${advice#*run: }"
                  cd /; crun echo quoted"#;
    let body = format!("({body})");
    assert_eq!(with_second_cluster(&Cluster::start(), place, &body), "quoted");
}

#[test]
fn a_directory_that_cannot_go_on_the_path_is_refused() {
    let cluster = Cluster::start();
    let line = "crane up --dir a:b && crane down --dir a:b";
    assert_refused(&cluster, line, &["a:b", "colon", "PATH"]);
}

#[test]
fn the_default_directory_is_private_and_per_host_and_commands_find_it() {
    let body = r#"host=$(uname -n); stat -c %a "$HOME/.local/state/crane/${host%%.*}"
                  "$CRANE" crun echo found"#;
    assert_eq!(with_second_cluster(&Cluster::start(), "", body), "700\nfound");
}

#[test]
fn with_no_cluster_the_commands_say_how_to_start_one() {
    let cluster = Cluster::start();
    for command in ["cbatch --wrap true", "crun true", "cqueue", "crane env", "crane down"] {
        let line = format!("unset CRANE_CONF; {command}");
        assert_refused(&cluster, &line, &["there is no cluster", "crane up"]);
    }
}

#[test]
fn the_daemons_have_no_tcp_socket() {
    let cluster = Cluster::start();
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    let sockets: Vec<String> = rows
        .filter_map(|row| Some(format!("socket:[{}]", row.split_whitespace().nth(9)?)))
        .collect();
    for daemon in ["cranectld", "craned-n1"] {
        let open = cluster.run(format!("readlink /proc/{}/fd/*; :", cluster.pid(daemon).unwrap()));
        assert_says(&open, &["socket:["]);
        assert!(!sockets.iter().any(|socket| open.contains(socket)), "{daemon}: {open}");
    }
}

#[test]
fn down_ends_the_jobs_and_the_daemons_and_keeps_the_history() {
    let cluster = Cluster::start();
    cluster.run(format!("cbatch -W --wrap true; {LEAVE_A_JOB} cbatch -c4 --wrap 'touch ran'"));
    cluster.run("crane down --dir \"$DIR\"");
    assert_all_ended(&cluster);
    cluster.run("crane down --dir \"$DIR\"");
    cluster.up();
    assert_eq!(cluster.run("cacct -X -N -o State"), "COMPLETED\nCANCELLED\nCANCELLED");
    assert!(!cluster.path("ran").exists());
    assert_eq!(cluster.run("cbatch --parsable --wrap true"), "4");
}

#[test]
fn down_ends_jobs_whose_daemons_are_dead() {
    let cluster = Cluster::start();
    cluster.run(LEAVE_A_JOB);
    cluster.kill("cranectld");
    cluster.kill("craned-n1");
    cluster.run("crane down --dir \"$DIR\"");
    assert_all_ended(&cluster);
    assert_eq!([cluster.pid("cranectld"), cluster.pid("craned-n1")], [None, None]);
}

#[test]
fn a_cluster_that_is_down_may_come_up_with_other_settings() {
    let cluster = Cluster::start();
    cluster.run("crane down --dir \"$DIR\"; crane up --dir \"$DIR\" --nodes 2 --cpus 1");
    assert_eq!(cluster.run("crun -N2 echo wider"), "wider\nwider");
}

#[test]
fn links_installs_slurms_names_only_when_asked() {
    let cluster = Cluster::start();
    cluster.run("crane links my/bin");
    assert_eq!(cluster.run("my/bin/crun echo linked"), "linked");
    assert!(!cluster.path("my/bin/srun").exists());
    cluster.run("crane links my/bin --slurm");
    assert_eq!(cluster.run("my/bin/srun echo linked"), "linked");
}

#[test]
fn links_leaves_another_programs_file_alone() {
    let cluster = Cluster::start();
    cluster.run("mkdir bin; echo theirs >bin/sbatch");
    assert_refused(&cluster, "crane links bin --slurm", &["bin/sbatch exists"]);
    assert_eq!(cluster.run("cat bin/*"), "theirs");
}
