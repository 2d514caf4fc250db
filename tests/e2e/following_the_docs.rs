//! The commands in docs/tutorial.md and docs/recipes.md, run as a reader would type them.

use crate::harness::Cluster;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const RECIPES: &str = include_str!("../../docs/recipes.md");
/// Printed after each command, to divide the output.
const DIVIDER: &str = "--- end of the command ---";

/// Each command, with the lines of output that the page shows for it. A `sh` block is one command.
fn commands(page: &str) -> Vec<(String, Vec<&str>)> {
    let mut commands: Vec<(String, Vec<&str>)> = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => commands.push((script.to_owned(), Vec::new())),
            ("console", session) => {
                for line in session.lines() {
                    match line.strip_prefix("$ ") {
                        Some(command) => commands.push((command.to_owned(), Vec::new())),
                        None => commands.last_mut().unwrap().1.push(line),
                    }
                }
            }
            (language, _) => panic!("the page has an untested block of {language:?}"),
        }
    }
    commands
}

/// In `shown`, `…` stands for any text.
fn is_match(shown: &str, line: &str) -> bool {
    match shown.split_once('…') {
        None => shown == line.trim_end(),
        Some((start, rest)) => line.strip_prefix(start).is_some_and(|line| {
            (0..=line.len()).filter_map(|at| line.get(at..)).any(|tail| is_match(rest, tail))
        }),
    }
}

fn follow(page: &str) {
    let (cluster, commands) = (Cluster::start(), commands(page));
    let script = commands.iter().map(|(command, _)| format!("{command}\necho '{DIVIDER}'\n"));
    // The reader has only `crane` on the PATH, and no cluster yet.
    cluster.write(
        "../page.sh",
        format!(
            "set -e; mkdir ../bin; ln -s \"$CRANE\" ../bin/crane; PATH=$PWD/../bin:/usr/bin:/bin
         unset CRANE_CONF; trap 'crane down >/dev/null || true' EXIT\n{}",
            script.collect::<String>()
        ),
    );
    let output = cluster.run("timeout 120 bash ../page.sh");
    let outputs: Vec<&str> = output.split_terminator(DIVIDER).collect();
    assert_eq!(outputs.len(), commands.len());
    for ((command, shown), output) in commands.iter().zip(outputs) {
        let mut lines = output.lines();
        for shown in shown {
            assert!(lines.any(|line| is_match(shown, line)), "{command}: no {shown:?} in:{output}");
        }
    }
}

#[test]
fn each_command_of_the_tutorial_succeeds_and_prints_the_lines_that_the_page_shows() {
    follow(TUTORIAL);
}

#[test]
fn each_recipe_works_on_a_new_cluster() {
    let (beginning, recipes) = RECIPES.split_once("\n## ").unwrap();
    std::thread::scope(|scope| {
        for recipe in recipes.split("\n## ") {
            scope.spawn(move || follow(&format!("{beginning}{recipe}")));
        }
    });
}
