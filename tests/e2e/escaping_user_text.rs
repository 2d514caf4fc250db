//! Names, comments, paths and arguments that hold line ends, terminal escapes or separators.

use crate::checks::{assert_says, json, wait_for_text};
use crate::harness::Cluster;

/// As bash reads it: four kinds of line end, two ways to begin a terminal's escape, an override of
/// direction, separators, a key of `ccontrol show`, and a command.
const TEXT: &str = r"$'a\nFORGED\rFORGED\xc2\x85FORGED\xe2\x80\xa8FORGED\e[2J\xc2\x9b\xe2\x80\xae|FORGED,FORGED JobState=FORGED $(touch forged)'";

/// The same, with a byte that is not UTF-8.
fn bytes() -> String {
    format!(r"{TEXT}$'\xff'")
}

#[track_caller]
fn assert_harmless(what: &str, shown: &str) {
    assert!(shown.contains("FORGED"), "{what} shows none of the text:\n{shown}");
    // The harness replaces bytes that are not UTF-8.
    let is_harmful = |next: char| next.is_control() || "\u{2028}\u{202e}\u{fffd}".contains(next);
    for line in shown.split('\n') {
        assert!(!line.starts_with("FORGED") && !line.contains(is_harmful), "{what}: {line:?}");
    }
}

/// Job 1 has a step, job 2 cannot be launched, job 3 is a waiting singleton, and n2 is drained.
fn cluster_with_texts(options: &str) -> Cluster {
    let (cluster, bytes) = (Cluster::with(&format!("--nodes 2 --cpus 2 {options}")), bytes());
    cluster.install("hook", r#"{ printf '%s\n' "$@"; env; } >>"told-$CRANE_SCRIPT_CONTEXT""#);
    cluster.write("job.sh", "#!/bin/bash\ncrun -J \"$1\" sh -c 'echo >ready; await go' \"$1\"\n");
    let labels = format!("-J {bytes} --comment {bytes} -A {TEXT} --qos {TEXT} --wckey {TEXT}");
    cluster.run(format!(
        "ccontrol update NodeName=n2 State=drain Reason={TEXT} &&
         cbatch {labels} --mail-type=BEGIN -o {bytes} job.sh {bytes} &&
         cbatch {labels} -D {bytes}.absent job.sh &&
         cbatch {labels} -d singleton job.sh &&
         cbatch -J other -w n2 job.sh"
    ));
    cluster.wait_for_file("ready");
    cluster.job(2).wait_for_state("FAILED");
    cluster
}

#[test]
fn no_listing_gains_a_row_or_drives_the_terminal() {
    let cluster = cluster_with_texts("");
    let fields = "JobName,Account,QOS,WCKey,Comment,Command,WorkDir,StdOut,Detail";
    for line in [
        "cqueue",
        &format!("cqueue -o {fields}"),
        "cqueue --json",
        "squeue -o '%j %a %q %w %k %o %Z'",
        "squeue -s -O Name:200",
        &format!("cacct -o {fields}"),
        &format!("sacct -P -o {fields}"),
        "cacct --json",
        "cinfo -R",
        "cinfo --json",
        "sinfo -o %E",
        "ccontrol show job 1,2,3",
        "ccontrol show step",
        "ccontrol show node",
        "ccontrol --json show job 1,2",
        "scontrol -o show job 1,2",
        "for job in 1 2 3 4; do crane why $job; crane why --json $job; done",
        "for form in text json perfetto html; do for job in 1 2; do crane trace --format $form $job; done; done",
        &format!(
            "cbatch -p {TEXT} job.sh 2>&1; sbatch {} 2>&1; crun -w n1 {0} 2>&1; true",
            bytes()
        ),
    ] {
        assert_harmless(line, &cluster.run(line));
    }
    assert_eq!(
        json(&cluster, "cqueue --json -j 1")[0]["account"],
        cluster.run(format!("echo {TEXT}"))
    );
}

#[test]
fn no_row_or_record_gains_a_field() {
    let cluster = cluster_with_texts("");
    for (line, separator) in [
        ("cacct -NP -o JobName,Account,Comment,WorkDir", "|"),
        ("sacct -nP --delimiter=, -o JobName,QOS,WCKey,Detail", ","),
        ("squeue -h -o '%j|%a|%k|%o'", "|"),
        ("squeue -h -O 'Name:|,Account:|,Comment:|,State:'", "|"),
        ("sinfo -h -o '%E|%N|%E|%t'", "|"),
    ] {
        for row in cluster.run(line).lines() {
            assert_eq!(row.split(separator).count(), 4, "{line}: {row}");
        }
    }
    for line in ["ccontrol show job 1", "scontrol -o show job 2"] {
        assert_eq!(cluster.run(line).matches("JobState=").count(), 1, "{line}");
    }
    let plain = cluster.submit("-H -o lr=0.1/out --comment=A=b", "true");
    assert_says(
        &cluster.run(format!("scontrol show job {plain}")),
        &["/lr=0.1/out", "Comment=A=b"],
    );
}

#[test]
fn no_log_gains_a_line_and_no_hook_a_command() {
    let cluster = cluster_with_texts(r#"--set "Prolog=$PWD/hook" --set "MailProg=$PWD/hook""#);
    for file in ["told-prolog", "told-"] {
        wait_for_text(&cluster, file, "SLURM_JOB_NAME=a");
        assert_harmless(file, &cluster.read(file));
    }
    assert_harmless("the logs", &cluster.run("cat \"$DIR\"/log/*"));
    assert!(!cluster.path("forged").exists());
}

#[test]
fn scripts_arguments_paths_and_environments_arrive_as_the_bytes_that_were_given() {
    let (cluster, bytes) = (Cluster::start(), bytes());
    cluster.write(
        "job.sh",
        b"#!/bin/bash\nprintf %s '\xff\xa0' \"$1\" \"$VALUE\" \"$SLURM_JOB_NAME\" \"${PWD##*/}\"\n\
          crun bash -c 'printf %s \"$0\" \"$VALUE\"' \"$1\"\n\
          crun --multi-prog ../programs\n",
    );
    cluster.write("programs", b"0 printf '%s' \xff\xa0\xc3\xa0\n");
    cluster.run(format!(
        r#"b={bytes}; mkdir "$b"; cp job.sh "$b.sh"
           VALUE=$b cbatch --wait -J "$b" -D "$b" -o "$b.out" "$b.sh" "$b" &&
           printf %s $'\xff\xa0' "$b" "$b" "$b" "$b" "$b" "$b" $'\xff\xa0\xc3\xa0' | cmp - "$b/$b.out""#
    ));
}
