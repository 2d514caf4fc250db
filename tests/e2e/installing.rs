//! Installing Crane with cargo.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::builds;

#[test]
#[ignore = "needs a git checkout, and builds its last commit"]
fn an_executable_installed_from_git_runs_the_example_outside_the_checkout() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    builds::install("HEAD", elsewhere.path());

    let here = |name: &str| elsewhere.path().join(name);
    fs::copy(repository.join("etc/examples/checkpoint.sh"), here("checkpoint.sh")).unwrap();
    let ran = Command::new(here("bin/crane"))
        .args(["local", "--", "cbatch", "--wait", "--follow", "checkpoint.sh"])
        .current_dir(&elsewhere)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success(), "{ran:?}");
    assert!(output.contains("warned that") && output.contains("saved"), "{output}");
    assert!(here("primes.checkpoint").exists());
}
